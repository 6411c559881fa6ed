"""One cut. The `driver` takes each row of the `table`, whose pass adds to a `draft`.

The passes are in `passes`, `order_passes` and `recall_passes`.
"""
