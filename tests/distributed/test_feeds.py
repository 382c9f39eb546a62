import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from talking import RUNNING_SUMS

import xhlo

HOST_TRANSFERS = """
func.func @main(%t: !stablehlo.token) -> !stablehlo.token {
  %a:3 = "stablehlo.infeed"(%t)
    : (!stablehlo.token) -> (tensor<2xbf16>, tensor<i1>, !stablehlo.token)
  %b:2 = "stablehlo.recv"(%a#2) {is_host_transfer = true,
    channel_handle = #stablehlo.channel_handle<handle = 3, type = 3>}
    : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
  %c = "stablehlo.send"(%a#1, %b#1) {is_host_transfer = true,
    channel_handle = #stablehlo.channel_handle<handle = 4, type = 2>}
    : (tensor<i1>, !stablehlo.token) -> !stablehlo.token
  %d = "stablehlo.outfeed"(%b#0, %a#0, %c)
    : (tensor<i32>, tensor<2xbf16>, !stablehlo.token) -> !stablehlo.token
  return %d : !stablehlo.token
}"""

everywhere = pytest.mark.parametrize("platform", ["cpu", "cuda-sim", "interpreter"])


@everywhere
def test_a_stream_longer_than_its_queues(platform):
    function = xhlo.compile(RUNNING_SUMS, platform)
    function.infeed.capacity = function.outfeed.capacity = 2
    function.infeed.timeout = function.outfeed.timeout = 60
    rows, scratch = np.arange(60, dtype=np.float32).reshape(20, 3), np.empty(3, np.float32)

    def produce():
        for scratch[:] in rows:
            function.infeed.put(scratch, 60)

    with ThreadPoolExecutor() as threads:
        producer, consumer = threads.submit(produce), threads.submit(list, function.outfeed)
        try:
            total = function(len(rows))
        finally:
            function.outfeed.close()
    producer.result()
    assert np.array_equal(consumer.result(), rows.cumsum(0))
    assert np.array_equal(total, rows.sum(0))


@everywhere
def test_tuples_and_host_channels(platform):
    function = xhlo.compile(HOST_TRANSFERS, platform)
    halves = function.infeed.types[0][0][0]
    function.infeed.put((np.array([1, 2], halves.dtype), True))
    function.infeed.put(7, channel=3)
    function(None)
    assert function.outfeed.get(0, channel=4)
    assert [x.tolist() for x in function.outfeed.get(0)] == [7, [1, 2]]


def test_time_outs_and_misuse():
    function, row = xhlo.compile(RUNNING_SUMS), np.ones(3, np.float32)
    function.infeed.timeout, function.infeed.capacity = 0.01, 1
    with pytest.raises(xhlo.ExecutionError, match="the infeed timed out: it was still empty"):
        function(1)
    with pytest.raises(xhlo.ExecutionError, match="the outfeed timed out"):
        function.outfeed.get(0.01)
    function.infeed.put(row)
    with pytest.raises(xhlo.ExecutionError, match="the infeed is full"):
        function.infeed.put(row, 0)
    assert function(1).tolist() == [1, 1, 1]
    with pytest.raises(xhlo.ArgumentError, match=r"must be f32\[3\], but got f64\[3\]"):
        function.infeed.put(np.ones(3))
    with pytest.raises(xhlo.ArgumentError, match="has no infeed channel 2"):
        function.infeed.put(row, channel=2)


@pytest.mark.parametrize("way", ["close", "signal"])
def test_a_starved_infeed_can_be_interrupted(way):
    function = xhlo.compile(RUNNING_SUMS)
    function.infeed.timeout = 60
    function.infeed.put(np.ones(3, np.float32))

    def interrupt():
        function.outfeed.get()
        function.infeed.close() if way == "close" else os.kill(os.getpid(), signal.SIGINT)

    (thread := threading.Thread(target=interrupt)).start()
    try:
        expected = (
            (xhlo.ExecutionError, "is closed") if way == "close" else (KeyboardInterrupt, None)
        )
        with pytest.raises(expected[0], match=expected[1]):
            function(2)
    finally:
        thread.join()
