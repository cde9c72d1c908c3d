"""The checker of TLPs must catch each broken rule."""

import dataclasses

import pytest

from tpugen_cosim.hosts.tlp_rules import BrokenRule, Settings, TlpRules

SETTINGS = Settings(id=0x0100, bus_master=True, max_payload=128, max_read_request=128)
READ = "00000002 010003ff 00001000"
HOSTS_READ = "00100001 00002a0c c0000044"  # traffic class 1, tag 0x2a, the upper two bytes
REPLY = "4a100001 01000002 00002a46 11223344"


def send(*tlps, **settings):
    rules = TlpRules()
    rules.received(bytes.fromhex(HOSTS_READ))
    for tlp in tlps:
        rules.sent(bytes.fromhex(tlp), dataclasses.replace(SETTINGS, **settings))
    return rules


def test_good_tlps_pass_and_a_completion_frees_its_tag():
    rules = send(READ, REPLY, "60000001 01000006 00000001 00000ffc 11223344")
    rules.received(bytes.fromhex("4a000002 00000008 01000300" + "00" * 8))
    rules.sent(bytes.fromhex(READ), SETTINGS)


@pytest.mark.parametrize(
    ("tlps", "rule"),
    [
        (["40000002 010000ff 00001000 11223344"], "Length must agree"),
        (["40000021 010000ff 00001000" + "00" * 132], "Max_Payload_Size"),
        (["00000021 010000ff 00001000"], "Max_Read_Request_Size"),
        (["02000001 0100000f 00001000"], "only memory requests"),
        (["00000002 020003ff 00001000"], "Requester ID"),
        (["00002002 010003ff 00001000"], "not enabled"),
        (["20000002 010003ff 00000000 00001000"], "address format"),
        (["00000002 010003ff 00001001"], "reserved address"),
        (["00000002 010003ff 00000ffc"], "4 KiB"),
        (["00000001 010003ff 00001000"], "single DW"),
        (["00000002 010003f0 00001000"], "empty BE"),
        (["00000003 010003f7 00001000"], "a gap"),
        (["00000002 010020ff 00001000"], "extended tag"),
        ([READ, READ], "in use"),
        ([REPLY, REPLY], "nobody asked"),
        (["4a000001 01000002 00002a46 11223344"], "those of the request"),
        (["4a100001 02000002 00002a46 11223344"], "Completer ID"),
        (["4b100001 01000002 00002a46 11223344"], "wrong type"),
        (["0a100000 01004002 00002a46"], "a status"),
        (["4a100001 01002002 00002a46 11223344"], "only with success"),
        (["0a100001 01002002 00002a46"], "wrong Length"),
        (["4a100001 01000004 00002a46 11223344"], "Byte Count"),
        (["4a100001 01000002 00002a44 11223344"], "Lower Address"),
    ],
)
def test_a_broken_rule_is_named(tlps, rule):
    with pytest.raises(BrokenRule, match=rule):
        send(*tlps)


def test_only_completions_may_leave_without_bus_mastering():
    send(REPLY, bus_master=False)
    with pytest.raises(BrokenRule, match="Bus Master Enable"):
        send(READ, bus_master=False)
