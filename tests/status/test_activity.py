import structlog

from skein_proxy.http.record import Record
from skein_proxy.status.activity import Activity


async def test_a_line_that_cannot_be_written_costs_no_other_line_and_no_count():
    written = []

    def write(logger, level, fields):
        if fields["id"] == "second":
            raise BrokenPipeError
        written.append(fields["id"])
        raise structlog.DropEvent

    activity = Activity(structlog.wrap_logger(None, processors=[write]))
    for id_ in ("first", "second", "third"):
        activity.finished(Record(id_, "GET", "/", status=200))
    assert written == ["first", "third"]
    assert b'skein_proxy_requests_total{route="other",status="200"} 3.0' in activity.metrics.render(
        []
    )
