"""Where the first release had the class that `ACT(budgets=...)` takes."""

from fedsys.act.budgets import Budget as Budget
