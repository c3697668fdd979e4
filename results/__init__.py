"""The results behind docs/claims.md, and the code that makes the page from them."""
