"""Everything that touches Flower or Ray: engines, nodes, records and patches."""
