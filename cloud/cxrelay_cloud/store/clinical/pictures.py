"""Pictures, put together from pieces that come in any order, to any worker, and twice."""

from io import BytesIO

import sqlalchemy as sa
from PIL import Image

from cxrelay.errors import RefusedError
from cxrelay.protocol.messages import WITHHELD, PicturePiece
from cxrelay.protocol.topics import Address, Kind
from cxrelay_cloud.store import Store, audit
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import Case, State
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import cases, events, pieces

MAX_SIDE = 2048  # a few kilobytes of WebP can unpack to a gigabyte
WITHHELD_WORDS = (
    "The device could not be sure that it had hidden all the writing on this film, so the picture "
    "stays in the clinic. Ask the clinic to show you the film."
)


def add_piece(store: Store, address: Address, kind: Kind, piece: PicturePiece) -> None:
    query = cases.select().filter_by(site=address.site, device=address.device, key=piece.case)
    with store.writing() as db:
        # Locked, so that whoever adds the last piece sees all the others, and no erasure is undone.
        case = db.execute(query.with_for_update()).first()
        if not case or case.state == State.ERASED:
            raise RefusedError("The picture belongs to no stored case.")
        if case.picture in (kind, Kind.SHARP):
            return
        if piece.count == 1 and piece.content == WITHHELD:
            if _why_not_sent(db, case.id) != WITHHELD_WORDS:
                device = f"Device {address.device}"
                audit.log(db, device, Action.WITHHELD, Case.of(case), WITHHELD_WORDS)
            if kind is Kind.SHARP:  # that answers the request for it
                db.execute(cases.update().filter_by(id=case.id), {"wants_picture": False})
            return
        whose = {"case_id": case.id, "kind": kind}
        row = whose | {"number": piece.number, "total": piece.count, "content": piece.content}
        db.execute(upsert(db, pieces, row), row)
        mine = sa.select(pieces.c.content).filter_by(**whose, total=piece.count).order_by("number")
        if len(parts := db.scalars(mine).all()) < piece.count:
            return
        store.blobs.put(case_blob("pictures", address, piece.case), _checked(b"".join(parts)))
        spent = pieces.delete().filter_by(case_id=case.id)
        db.execute(spent if kind is Kind.SHARP else spent.filter_by(kind=kind))
        is_wanted = case.wants_picture and kind is not Kind.SHARP
        db.execute(
            cases.update().filter_by(id=case.id), {"picture": kind, "wants_picture": is_wanted}
        )


def picture(store: Store, case: Case) -> bytes | None:
    return store.blobs.get(case_blob("pictures", *case.identity)) if case.picture else None


def why_not_sent(store: Store, case: Case) -> str | None:
    """The device's last word on it, unless the best picture has come or is asked for again."""
    if case.wants_picture or case.picture == Kind.SHARP:
        return None
    with store.reading() as db:
        return _why_not_sent(db, case.id)


def _why_not_sent(db: sa.Connection, case_id: int) -> str | None:
    is_reason = events.c.action.in_([Action.WITHHELD, Action.COULD_NOT])
    reasons = sa.select(events.c.detail).filter_by(case_id=case_id).where(is_reason)
    last: str | None = db.scalar(reasons.order_by(events.c.id.desc()).limit(1))
    return last


def _checked(content: bytes) -> bytes:
    try:
        image = Image.open(BytesIO(content), formats=["WEBP"])
        if max(image.size) <= MAX_SIDE and image.load():
            return content
    except OSError, EOFError, Image.DecompressionBombError:
        pass
    raise RefusedError(f"A picture is a WebP image of at most {MAX_SIDE} pixels a side.")
