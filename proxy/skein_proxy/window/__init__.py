"""What is known of a model's limits, and when to look again. No I/O and no clock.

`limits` holds the evidence and works out the ceiling. `schedule` says when a look-up is due.
`guard` is the arithmetic of a front end's byte check, and `pool` is the queue for shared memory.
"""
