import pytest

from cxrelay_edge.disks import is_encrypted

PARTITION = (None,)
LUKS = ("CRYPT-LUKS2-5d0c1e0b6f7a4c1d9e3b2a4f6c8d0e1f-cxrelay", PARTITION)


def laid_out(folder, mapping, *parts):
    """As /sys/class/block shows a device."""
    (folder / "slaves").mkdir(parents=True)
    if mapping:
        (folder / "dm").mkdir()
        (folder / "dm" / "uuid").write_text(f"{mapping}\n")
    for number, part in enumerate(parts):
        laid_out(folder / "slaves" / str(number), *part)
    return folder


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (PARTITION, False),
        (LUKS, True),
        (("LVM-x", LUKS), True),
        (("LVM-x", LUKS, PARTITION), False),
        ((None, LUKS, LUKS), True),
        (("CRYPT-INTEGRITY-checked", PARTITION), False),
    ],
)
def test_a_volume_is_encrypted_only_if_no_part_of_it_is_in_the_clear(tmp_path, device, expected):
    assert is_encrypted(laid_out(tmp_path, *device)) is expected
