"""The screening cascade as CSV: a row for each site, and one for them all."""

import codecs
from dataclasses import asdict
from datetime import date

from cxrelay_cloud.exports.spreadsheet import as_csv
from cxrelay_cloud.store.clinical.cascade import Cascade

ALL_SITES = "All sites"


def write(by_site: dict[str, Cascade], since: date, until: date) -> bytes:
    named = [*by_site.items(), (ALL_SITES, sum(by_site.values(), Cascade()))]
    rows = [{"site": site, "since": since, "until": until} | _figures(its) for site, its in named]
    return codecs.BOM_UTF8 + as_csv([rows[0].keys(), *(row.values() for row in rows)])


def _figures(cascade: Cascade) -> dict[str, object]:
    counts, needed = asdict(cascade), cascade.number_needed_to_screen
    withdrawn = counts.pop("withdrawn")
    return counts | {
        "yield": cascade.yield_ and round(cascade.yield_, 6),
        "number_needed_to_screen": needed and round(needed, 1),
        "withdrawn": withdrawn,
    }
