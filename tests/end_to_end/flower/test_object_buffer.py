import json
import random

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord
from flwr.common.constant import FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE, ErrorCode
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

from fedward_core.transport.flower_objects import CHUNK_BYTES, MAX_OBJECTS, ObjectBuffer
from fedward_core.transport.flower_records import APP_FAILED, LOST_IN_TRANSIT


def test_our_constants_are_flowers():
    assert CHUNK_BYTES == FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE
    assert APP_FAILED == ErrorCode.CLIENT_APP_RAISED_EXCEPTION
    assert sorted(LOST_IN_TRANSIT) == [
        ErrorCode.MESSAGE_UNAVAILABLE,
        ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
        ErrorCode.NODE_UNAVAILABLE,
    ]


@pytest.mark.parametrize(("seed", "spool"), [(0, None), (1, None), (2, "."), (3, "unusable")])
def test_arrays_that_flower_wrote_are_read_back_in_any_order(seed, spool, tmp_path):
    arrays = {"long": np.arange(CHUNK_BYTES // 3), "short": np.eye(3)}
    record = ArrayRecord({name: Array(array) for name, array in arrays.items()})
    objects = get_all_nested_objects(record)
    inbox = ObjectBuffer(objects, spool and tmp_path / spool)
    for object_id in random.Random(seed).sample(list(objects), len(objects)):
        inbox.add(object_id, objects[object_id].deflate())
    assert inbox.missing == []
    for name, array in arrays.items():
        np.testing.assert_array_equal(inbox.array_records()[record.object_id][name].numpy(), array)


def test_a_tree_of_too_many_objects_is_refused():
    with pytest.raises(ValueError, match="too many"):
        ObjectBuffer(str(number) for number in range(MAX_OBJECTS + 1))


def test_one_chunk_repeated_into_a_vast_array_is_refused():
    about = {"dtype": "uint8", "shape": [1], "stype": "raw", "arraychunk_ids": [0] * 1000}
    inbox = ObjectBuffer(["chunk", "array", "record"])
    inbox.add("chunk", b"ArrayChunk  0\0" + bytes(CHUNK_BYTES))
    inbox.add("array", b"Array chunk 0\0" + json.dumps(about).encode())
    inbox.add("record", b'ArrayRecord array 0\0{"bytes": "array"}')
    with pytest.raises(ValueError, match="too large"):
        inbox.array_records()
