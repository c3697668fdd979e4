"""Everything that touches Flower or Ray: engines, nodes, messages and patches."""
