"""Which errors say only that another rank has gone."""

import pytest

from tfwatchd.formats.endings import crash_reason

TRACE = 'Traceback (most recent call last):\n  File "/home/ada/train.py", line 9, in <module>\n    main()\n'
PAIR = "RuntimeError: [/pytorch/third_party/gloo/gloo/transport/tcp/pair.cc:547]"
NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.cpp:77,"


def lost_a_peer(error):
    (found,) = crash_reason.read([f"[rank2]: {line}" for line in (TRACE + error).splitlines()])
    return found.lost_a_peer


@pytest.mark.parametrize(
    "error",
    [
        f"{PAIR} Connection closed by peer [10.0.0.2]:41",
        f"{PAIR} Read error [10.0.0.2]:41: Connection reset by peer",
        f"{PAIR} writev [10.0.0.2]:41: Broken pipe",
        "RuntimeError: [unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete",
        f"{NCCL} remote process exited or there was a network error, NCCL version 2.27.3",
        f"{NCCL} unhandled system error\nncclSystemError: System call failed.\nLast error:\n"
        "socketProgress: Connection closed by remote peer gpu-02<4711>",
        "torch.distributed.DistBackendError: [Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)",
        "torch.distributed.DistNetworkError: Failed to recv, got 0 bytes. Connection was likely closed.",
        "torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /default_pg/0",
        "torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection to the store has failed.",
    ],
)
def test_these_follow_another_ranks_failure(error):
    assert lost_a_peer(error)


@pytest.mark.parametrize(
    "error",
    [
        "ConnectionResetError: [Errno 104] Connection reset by peer",
        "BrokenPipeError: [Errno 32] Broken pipe",
        "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address.",
        f"{NCCL} invalid usage\nncclInvalidUsage: Duplicate GPU detected",
        "KeyError: 'gloo'",
    ],
)
def test_these_are_a_ranks_own(error):
    assert not lost_a_peer(error)
