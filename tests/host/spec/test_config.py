import itertools

import pytest

from tpugen import Config, InputError
from tpugen.spec import isa
from tpugen.spec.config import require_match
from tpugen.spec.encoding import format_of


def test_parameters_that_are_not_set_scale_with_the_array():
    small, large = Config(), Config(rows=32, cols=20)
    assert (small.buffer_bytes, small.lanes, small.accumulator_rows) == (65536, 4, 1024)
    assert (large.buffer_bytes, large.lanes) == (262144, 10)
    assert Config(rows=32, lanes=2).lanes == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rows": 0}, "rows must be from 1 to 256, not 0"),
        ({"cols": 257}, "cols must be from 1 to 256"),
        ({"rows": 8.0}, "whole number, not 8.0"),
        ({"rows": True}, "whole number, not True"),
        ({"lanes": 9}, "at most cols"),
        ({"accumulator_rows": 7}, "even"),
        ({"buffer_bytes": 1001}, "multiple of 8"),
        ({"colums": 4}, "did you mean 'cols'"),
    ],
)
def test_an_impossible_setting_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        Config.preset("default", **settings)


@pytest.mark.parametrize(
    "content",
    [
        b'preset = "small"\nrows = 6\n',
        b'\xef\xbb\xbfpreset = "small"\r\nrows = 6',
        '# größer\n\n  rows=0x6 # tall\npreset="small"'.encode(),
    ],
)
def test_a_file_is_read_as_people_save_it(content, tmp_path):
    (tmp_path / "tpu.toml").write_bytes(content)
    assert Config.load(tmp_path / "tpu.toml", cols=2) == Config.preset("small", rows=6, cols=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"rows = ", "is not TOML"),
        ("rows = 4".encode("utf-16"), "in UTF-8"),
        (b"[tpu]\nrows = 4", "unknown parameter 'tpu'"),
        (b'preset = "smal"', "did you mean 'small'"),
    ],
)
def test_a_bad_file_is_explained(content, cause, tmp_path):
    (tmp_path / "tpu.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Config.load(tmp_path / "tpu.toml")


def test_a_shared_port_has_the_hosts_bandwidth_and_latency():
    config = Config(cols=20, shared_port=1, host_bandwidth=150, host_latency=9)
    assert (config.weight_latency, config.host_pace, config.weight_pace) == (9, 4, 16)
    assert Config(cols=20, bus_bits=32).weight_pace == 8
    with pytest.raises(InputError, match="give its bandwidth as host_bandwidth"):
        Config(shared_port=1, weight_bandwidth=150)


def test_cores_have_one_configuration_word_just_if_their_instructions_are_alike():
    changes = [{}, {"lanes": 1}, {"sum_latency": 2}, {"sum_latency": 3}, {"buffer_latency": 6}]
    changes += [
        {"rows": 4},
        {"cols": 4},
        {"buffer_bytes": 512},
        {"accumulator_rows": 8},
        {"bf16": 1},
    ]
    for a, b in itertools.combinations((Config(**each) for each in changes), 2):
        alike = all(format_of(kind, a) == format_of(kind, b) for kind in isa.INSTRUCTIONS[:12])
        assert (isa.configuration_word(a) == isa.configuration_word(b)) == alike, (a, b)
        if not alike:
            for pair in ((a, b), (b, a)):
                with pytest.raises(InputError, match="compile it again"):
                    require_match(*pair)
