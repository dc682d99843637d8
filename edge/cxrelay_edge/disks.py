"""Whether a folder lies on an encrypted disk, by what Linux says of its block devices."""

import subprocess
from pathlib import Path

BLOCK_DEVICES = Path("/sys/class/block")
# How cryptsetup begins a mapping's id. Its VERITY and INTEGRITY mappings hide nothing.
ENCRYPTING = ("CRYPT-LUKS", "CRYPT-PLAIN", "CRYPT-TCRYPT", "CRYPT-BITLK")


def is_on_encrypted_disk(folder: Path) -> bool:
    # By the mount's source, as a folder's own device number is made up on Btrfs.
    command = ["findmnt", "--noheadings", "--nofsroot", "--output=SOURCE", f"--target={folder}"]
    sources = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return bool(sources) and is_encrypted(BLOCK_DEVICES / Path(sources[-1]).resolve().name)


def is_encrypted(device: Path) -> bool:
    """A volume that is made of others, as with LVM or RAID, is encrypted if all of those are."""
    mapping = device / "dm" / "uuid"
    if mapping.exists() and mapping.read_text().startswith(ENCRYPTING):
        return True
    parts = list(device.glob("slaves/*"))
    return bool(parts) and all(map(is_encrypted, parts))
