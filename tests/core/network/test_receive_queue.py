from hypothesis import given
from hypothesis import strategies as st

from cxrelay.network import receive_queue
from cxrelay.network.receive_queue import Message, ReceiveQueue


def test_senders_take_turns_and_a_repeat_waits_once():
    queue = ReceiveQueue()
    for topic, payload in ["a1", "a2", "a2", "a3", "b1", "c1", "b2"]:
        queue.put(Message(f"{topic}/features", payload.encode()))
    taken = [each.sender + each.payload.decode() for each in queue.take(10, 0)]
    assert taken == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_floods_fill_no_more_than_the_limit_and_leave_room_for_a_newcomer():
    queue = ReceiveQueue()
    for number in range(4000):
        queue.put(Message(f"{number % 100}/features", number.to_bytes(64_000)))
    assert queue.size < 0.6 * receive_queue.MAX_BYTES
    assert queue.take_dropped() > 3000
    queue.put(late := Message("late/features", b""))
    assert late in queue.take(101, 0)


@given(
    st.lists(st.builds(Message, st.sampled_from(["a/x", "a/y", "b/x"]), st.binary()), unique=True)
)
def test_each_senders_messages_all_come_out_in_order(messages):
    queue = ReceiveQueue()
    for message in messages:
        queue.put(message)
    taken = [each for _ in messages for each in queue.take(2, 0)]
    assert sorted(taken, key=lambda each: each.sender) == sorted(
        messages, key=lambda each: each.sender
    )
    assert queue.size == 0
