"""Reads from a real Prometheus, into which each test writes hours of history."""

import http.client
import math
import struct
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from random import Random
from urllib.parse import urlsplit

import pytest

from rollout_api.connections import PrometheusConnection
from rollout_api.evidence import Sample, Stage, Sums
from rollout_api.metrics import Metric, MetricLimits
from rollout_api.series import PrometheusSource
from rollout_backends.errors import RefusedError, UnavailableError
from rollout_backends.prometheus import Scope, read_increase
from rollout_backends.prometheus.client import Client
from rollout_sandbox.environment import private_environment
from rollout_sandbox.processes import Process
from rollout_sandbox.programs import PROMETHEUS, locate
from rollout_sandbox.prometheus_server import PrometheusServer

SCOPE = Scope("acme", "support", "old", "new")
ORIGIN = datetime(2025, 3, 1, 0, 0, 0, 513_000, tzinfo=UTC)
HOUR = 3600
STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
COUNTERS = {"tasks": {"counter": "tasks"}, "errorRate": {"counter": "errors"}}
HISTOGRAM = {"tasks": {"counter": "tasks"}, "taskDuration": {"histogram": "seconds"}}
GAUGE = {"tasks": {"counter": "tasks"}, "errorRate": {"gauge": "error_rate"}}


def varint(number):
    low, high = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(high) if high else bytes([low])


def field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def remote_write_body(samples):
    """A WriteRequest in Protocol Buffers, as one Snappy block that compresses nothing."""
    message = b"".join(
        field(
            1,
            b"".join(field(1, field(1, n.encode()) + field(2, v.encode())) for n, v in labels)
            + field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + varint(time)),
        )
        for time, labels, value in samples
    )
    return varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message


class History(PrometheusServer):
    """Takes samples by remote write. Times are in seconds after ORIGIN."""

    def __init__(self, directory):
        super().__init__(directory)
        self._unwritten = []
        argv = [
            *locate(PROMETHEUS),
            f"--config.file={directory / 'prometheus.yml'}",
            f"--storage.tsdb.path={directory / 'samples'}",
            f"--web.listen-address={urlsplit(self.url).netloc}",
            "--web.enable-remote-write-receiver",
        ]
        environment = private_environment(directory)
        self.process = Process("prometheus", argv, directory / "prometheus.log", environment)

    def add(self, name, values, track="stable", **labels):
        defaults = {"namespace": "acme", "rollout": "support", "instance": f"{track}-1:9464"}
        labels = sorted((defaults | labels | {"__name__": name, "track": track}).items())
        for seconds, value in values.items():
            self._unwritten.append((round((ORIGIN.timestamp() + seconds) * 1000), labels, value))

    async def read(
        self, *edges, series=COUNTERS, tracks=None, needs_counts=True, metrics=None, **connection
    ):
        """The sum of the windows between the edges."""
        self._write()
        connection = PrometheusConnection(url=self.url, namespaces=("*",), **connection)
        source = PrometheusSource(series=series, tracks=tracks)
        scope = replace(SCOPE, limits=MetricLimits.model_validate(metrics or {}))
        stage = Stage()
        for start, end in pairwise(ORIGIN + timedelta(seconds=edge) for edge in edges):
            stage += await read_increase(
                connection, source, scope, start, end, needs_counts=needs_counts
            )
        return stage

    def _write(self):
        if self._unwritten:
            body = remote_write_body(sorted(self._unwritten, key=lambda sample: sample[0]))
            self._unwritten = []
            connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=30)
            headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
            connection.request("POST", "/api/v1/write", body, headers)
            response = connection.getresponse()
            assert response.status == http.client.NO_CONTENT, response.read()
            connection.close()


@pytest.fixture
def history(tmp_path):
    with History(tmp_path) as server:
        yield server
        server.kill()


def counts(sample):
    return sample.tasks, sample.of(Metric.ERROR_RATE).total


@pytest.mark.parametrize("interval", [1, 15, 120])
async def test_any_partition_adds_up_to_the_true_counts(history, interval):
    random = Random(interval)
    times = [n * interval for n in range(61)]
    true_tasks = true_errors = 0
    for pod, life in enumerate([times, times[:25], times[30:]]):
        tasks, errors = {}, {}
        done = failed = 0
        for time in life:
            if time in (times[20], times[50]):
                done = failed = 0
            new_tasks, new_errors = random.randint(1, 5), int(random.random() < 0.2)
            done, failed = done + new_tasks, failed + new_errors
            tasks[time] = done
            if failed:
                errors[time] = failed
            if time > times[5]:
                true_tasks, true_errors = true_tasks + new_tasks, true_errors + new_errors
        history.add("tasks", tasks, instance=f"pod-{pod}")
        history.add("errors", errors, instance=f"pod-{pod}")

    start, end = times[5], times[-1]
    on_and_beside_scrapes = [t + d for t in times[6:-1:7] for d in (-0.001, 0, 0.001)]
    anywhere = [round(random.uniform(start, end), 3) for _ in range(25)]
    for cuts in ([times[30]], on_and_beside_scrapes, anywhere):
        stage = await history.read(start, *sorted(cuts), end)
        assert counts(stage.stable) == (true_tasks, true_errors)


async def test_the_sdks_series_need_no_configuration(history):
    def export(track, revision, scale, **labels):
        def add(name, value, **more):
            values = {0: 0, 15: scale * value}
            history.add(f"agentrollout_{name}", values, track, revision=revision, **labels, **more)

        for outcome, value in {"completed": 6, "errored": 1, "escalated": 2, "failed": 1}.items():
            add("tasks_total", value, outcome=outcome)
        for part, value in {"count": 10, "sum": 25.5, "squares_total": 90}.items():
            add(f"task_duration_seconds_{part}", value)
            add(f"task_tokens_{part}", 0)
        add("task_context_utilization_count", 8)
        add("task_context_utilization_sum", 4.5)

    export("stable", "old", 9)
    export("canary", "new", 1)
    export("canary", "abandoned", 50)
    export("canary", "new", 50, namespace="other")
    export("canary", "new", 50, rollout="other")

    stage = await history.read(0, 20, series=None)
    assert stage.stable.tasks == 90
    assert stage.canary == Sample(
        tasks=10,
        sums={
            Metric.COMPLETION_RATE: Sums(count=10, total=6),
            Metric.ERROR_RATE: Sums(count=10, total=1),
            Metric.ESCALATION_RATE: Sums(count=10, total=2),
            Metric.TASK_DURATION: Sums(count=10, total=25.5, squares=90),
            Metric.CONTEXT_UTILIZATION: Sums(count=8, total=4.5),
        },
    )


async def test_a_gap_of_hours_is_not_a_new_series_and_can_be_read_through(history):
    history.add("tasks", {0: 1000, 15: 1010, 30: STALE, 30 * HOUR + 10: 1500})
    history.add("errors", {0: 20, 15: 20, 30: STALE, 30 * HOUR + 10: 23})
    history.add("tasks", {30 * HOUR + 10: 7}, instance="new-pod")
    stage = await history.read(*range(0, 32 * HOUR, HOUR))
    assert counts(stage.stable) == (507, 3)


async def test_a_restart_is_seen_in_counters_that_did_not_fall(history):
    history.add("tasks", {0: 90, 15: 4, 2 * HOUR: 3})
    history.add("errors", {0: 2, 15: 3, 2 * HOUR: 3})
    assert counts((await history.read(0, 20)).stable) == (4, 3)
    assert counts((await history.read(2 * HOUR - 5, 2 * HOUR)).stable) == (3, 3)


@pytest.mark.parametrize(
    ("restart", "back_at", "errors"),
    [(True, 5, 5), (True, 1, 1), (False, 6, 1)],
    ids=["as high as before", "lower", "no restart"],
)
async def test_a_counter_that_comes_back_an_hour_later(history, restart, back_at, errors):
    minutes = range(0, HOUR + 61, 60)
    history.add("tasks", {t: t // 6 + (0 if restart and t else 100) for t in minutes})
    history.add("errors", {0: 5, 60: STALE, HOUR: back_at, HOUR + 60: back_at})
    for edges in ([0, HOUR], [0, 90, HOUR - 10, HOUR]):
        assert counts((await history.read(*edges)).stable) == (600, errors)


async def test_one_workers_restart_behind_a_shared_exporter_spares_the_others(history):
    history.add("tasks", {0: 500, 15: 2}, worker="a")
    history.add("tasks", {0: 500, 15: 503}, worker="b")
    assert (await history.read(0, 15)).stable.tasks == 5


async def test_quiet_is_zero_and_only_a_silent_stable_is_no_data(history):
    history.add("tasks", {0: 40, 120: 40, 240: 45})
    assert await history.read(0, 120, 130, 230) == Stage()
    stage = await history.read(230, 240)
    assert stage.stable.sums == {Metric.ERROR_RATE: Sums(count=5, total=0)}
    assert stage.canary == Sample()
    with pytest.raises(UnavailableError) as raised:
        await history.read(600, 610)
    assert raised.value.reason == "NoData"
    assert '{__name__="tasks",namespace="acme",rollout="support",track="stable"}' in str(
        raised.value
    )


async def test_an_ordinary_read_makes_one_query_a_track(history, monkeypatch):
    for pod in range(30):
        for track in ("stable", "canary"):
            history.add("tasks", {0: 1, 15: 2}, track, instance=f"{track}-{pod}")
    made, query = [], Client._query
    monkeypatch.setattr(Client, "_query", lambda *args: made.append(args) or query(*args))
    assert (await history.read(0, 15)).canary.tasks == 30
    assert len(made) == 2


async def test_tracks_are_told_apart_by_prefix_and_any_label_value(history):
    odd = 'a"b\\c\n},x=~".*" é 🚀 \ufffd\x01'
    history.add("tasks", {15: 3}, "ignored", team=odd, instance=f"[::1]:80 {odd}")
    history.add("tasks", {15: 4}, "ignored", team=odd, instance="10.0.0.1:80")
    history.add("tasks", {15: 100}, "ignored", team="a")
    history.add("next:tasks", {15: 2}, "ignored")
    history.add("tasks", {-HOUR: 1}, "ignored", team=odd, instance=f"[::1]:80 {odd}")
    tracks = {"stable": {"labels": {"team": odd}}, "canary": {"prefix": "next:"}}
    stage = await history.read(0, 15, tracks=tracks)
    assert (stage.stable.tasks, stage.canary.tasks) == (6, 2)


async def test_no_label_reaches_another_namespace(history):
    history.add("tasks", {0: 0, 15: 3}, namespace="other")
    other = {"namespace": "other"}
    tracks = {track: {"labels": other | {"track": track}} for track in ("stable", "canary")}
    for source in (
        {"tracks": tracks},
        {"series": {"tasks": {"counter": "tasks", "labels": other}}},
    ):
        with pytest.raises(UnavailableError, match="no samples"):
            await history.read(0, 15, **source)
        assert (await history.read(0, 15, namespace_label=None, **source)).stable.tasks == 3


async def test_a_histograms_spread_holds_in_any_partition(history):
    random = Random(1)
    durations = [20 * random.lognormvariate(0, 0.8) for _ in range(40)]
    so_far = {n: durations[:n] for n in range(41)}
    history.add("tasks", {n: n for n in so_far})
    history.add("seconds_count", {n: n for n in so_far})
    history.add("seconds_sum", {n: sum(seen) for n, seen in so_far.items()})
    for bound in ("4", "8", "16", "32", "64", "+Inf"):
        under = {n: sum(d <= float(bound) for d in seen) for n, seen in so_far.items()}
        history.add("seconds_bucket", under, le=bound)

    squares = sum(duration**2 for duration in durations)
    at_once = (await history.read(0, 40, series=HISTOGRAM)).stable.of(Metric.TASK_DURATION)
    singly = (await history.read(*range(41), series=HISTOGRAM)).stable.of(Metric.TASK_DURATION)
    assert (at_once.count, at_once.total) == pytest.approx((40, sum(durations)))
    assert squares <= at_once.squares <= 1.6 * squares
    assert (singly.count, singly.total, singly.squares) == pytest.approx(
        (40, sum(durations), squares)
    )


async def test_each_sample_of_a_gauge_counts_once(history):
    history.add("tasks", {0: 0, 30: 10})
    history.add("error_rate", {0: 1, 10: 0.5, 20: 0.25, 30: 0})
    history.add("error_rate", {25: 0.25}, instance="other-pod")
    stage = await history.read(0, 10, 30, series=GAUGE, needs_counts=False)
    assert stage.stable == Sample(tasks=10, sums={Metric.ERROR_RATE: Sums(count=4, total=1)})


@pytest.mark.parametrize("series", [HISTOGRAM, GAUGE], ids=["histogram", "gauge"])
async def test_a_misspelt_name_is_no_data_once_tasks_have_finished(history, series):
    history.add("tasks", {0: 0, 15: 0, 30: 5})
    assert await history.read(0, 15, series=series, needs_counts=False) == Stage()
    with pytest.raises(UnavailableError, match=r'"(seconds_count|error_rate)"') as raised:
        await history.read(15, 30, series=series, needs_counts=False)
    assert raised.value.reason == "NoData"


async def test_bad_data_is_named(history):
    cases = [
        (COUNTERS, "tasks", math.nan, "tasks on stable-1:9464 has the value nan"),
        (COUNTERS, "errors", math.inf, "errors on stable-1:9464 has the value inf"),
        (COUNTERS, "errors", -1, "has the value -1"),
        (COUNTERS, "errors", 11, "11 events for errorRate, but .* only 10 tasks"),
        (HISTOGRAM, "seconds_count", 10, '"seconds_sum".* has no samples'),
        (GAUGE, "error_rate", math.nan, "has the value nan"),
        (GAUGE, "error_rate", 12, "must be a rate from 0 to 1"),
    ]
    for start, (series, name, value, message) in zip(range(0, 10**6, 600), cases, strict=False):
        for each, last in {"tasks": 10, name: value}.items():
            history.add(each, {start: 0, start + 15: last})
        with pytest.raises(UnavailableError, match=message) as raised:
            await history.read(start, start + 15, series=series, needs_counts=False)
        assert raised.value.reason == "BadData"


@pytest.mark.parametrize(
    ("series", "exported", "problem"),
    [
        (COUNTERS, {"errors": 0.02}, '"errors".* has fractional values'),
        (GAUGE, {"error_rate": 0.02}, '"error_rate".* is a gauge'),
        (HISTOGRAM, {"seconds": 2.5}, '"seconds".* is a gauge or a rate'),
        (HISTOGRAM, {"seconds_count": 10, "seconds_sum": 25}, '"seconds".* has no buckets'),
    ],
    ids=["rate", "gauge", "gauge as histogram", "summary"],
)
async def test_series_that_cannot_give_counts_are_refused(history, series, exported, problem):
    for name, value in {"tasks": 10, **exported}.items():
        history.add(name, {0: 0, 15: value})
    with pytest.raises(RefusedError, match=f"{problem}.*method: Threshold") as raised:
        await history.read(0, 15, series=series)
    assert raised.value.reason == "SeriesCannotGiveCounts"


async def test_a_summary_gives_a_mean_when_no_counts_are_needed(history):
    for name, value in {"tasks": 10, "seconds_count": 10, "seconds_sum": 25}.items():
        history.add(name, {0: 0, 15: value})
    stage = await history.read(0, 15, series=HISTOGRAM, needs_counts=False)
    sums = stage.stable.of(Metric.TASK_DURATION)
    assert (sums.count, sums.total) == (10, 25)


RATE = {"type": "Rate", "tolerance": 1.1, "guard": 2}
MEAN = RATE | {"type": "Mean"}


async def test_a_long_look_is_cut_up_and_reads_the_sdks_custom_metrics(history):
    def add(name, each_minute, **labels):
        values = {60 * n: each_minute * n for n in range(5)}
        history.add(f"agentrollout_{name}", values, revision="old", **labels)

    add("tasks_total", 10, outcome="completed")
    add("task_flags_total", 1, metric="refunded", value="true")
    add("task_flags_total", 4, metric="refunded", value="false")
    for part, amount in {"count": 2, "sum": 6, "squares_total": 20}.items():
        add(f"task_metric_{part}", amount, metric="cost")
        add(f"task_metric_{part}", 99, metric="other")
    custom = {"refunded": RATE, "cost": MEAN, "misspelt": RATE}
    stage = await history.read(0, 240, series=None, metrics={"custom": custom})

    assert [stage.stable.of(name) for name in custom] == [
        Sums(count=20, total=4),
        Sums(count=8, total=24, squares=80),
        Sums(),
    ]
    minutes = [int(ORIGIN.timestamp()) + 60 * n for n in range(1, 5)]
    assert stage.by_time.cells["refunded"] == dict.fromkeys(minutes, (5, 1, 0, 0, 0, 0))


async def test_custom_series_that_do_not_exist_never_pass_for_zero(history):
    for track in ("stable", "canary"):
        history.add("tasks", {0: 0, 15: 10}, track)
    history.add("refunds", {15: 3}, "canary")
    named = {"refunded": {"counter": "refunds"}, "misspelt": {"counter": "refnuds"}}
    series = COUNTERS | {"custom": named | {"cost": {"histogram": "csot"}}}

    def read(**cost):
        custom = dict.fromkeys(named, RATE) | {"cost": MEAN | cost}
        return history.read(0, 15, series=series, metrics={"custom": custom})

    with pytest.raises(UnavailableError, match=r"csot.*series\.custom\.cost"):
        await read()
    for stage in (await read(advisory=True), await read(disabled=True)):
        assert stage.stable.of("refunded") == Sums(count=10, total=0)
        assert stage.canary.of("refunded") == Sums(count=10, total=3)
        assert stage.stable.of("misspelt") == Sums()
