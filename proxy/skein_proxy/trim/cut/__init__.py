"""One cut. The `driver` takes each row of the `table`, whose `passes` add to a `draft`."""
