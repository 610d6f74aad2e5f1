"""A saved record of times, sites or relations that is not as it was written."""

import copy
import json

import pytest
from related_models import CASES

from linbayes.models.design import from_json

NEVER_RIGHT = [
    lambda value: None,
    lambda value: "text",
    lambda value: [*value[:-1], float("nan")],
    lambda value: [*value[:-1], [10**6, 10**6]],
]

#: These can give another design that is whole, which only the checksum tells from the first.
OTHERS = [
    lambda value: [],
    lambda value: value[:-1],
    lambda value: [*value[:-1], value[0]],
    lambda value: [*value[:-1], "text"],
    lambda value: [*value[:-1], 1e300],
]

ENTRIES = {
    "second order": ["clock:", "sites:/ticks", "open columns"],
    "subjects": ["sites:/at", "sites:/copies"],
    "areas": ["relations:/pairs"],
    "pedigree": ["relations:/parents", "relations:/individuals"],
    "matrix": ["relations:/lower", "relations:/kind"],
}


def changed(record, entry, change):
    record, (start, _, inner) = copy.deepcopy(record), entry.partition("/")
    (key,) = (key for key in record["state"] if key.startswith(start))
    holder, key = (record["state"][key], inner) if inner else (record["state"], key)
    holder[key] = change(holder[key])
    return json.dumps(record)


def outcome(record, entry, change):
    try:
        text = changed(record, entry, change)
    except (TypeError, KeyError):  # the change is for another kind of value
        return "damaged"
    try:
        from_json(text)
    except ValueError as error:
        return "damaged" if "is damaged" in str(error) else str(error)
    return "opened"


@pytest.mark.parametrize(("name", "entry"), [(n, e) for n, own in ENTRIES.items() for e in own])
def test_damage_gets_the_usual_message(name, entry):
    record = json.loads(CASES[name].known()._model.design.to_json())
    assert outcome(record, entry, lambda value: value) == "opened"
    assert {outcome(record, entry, change) for change in NEVER_RIGHT} == {"damaged"}
    assert {outcome(record, entry, change) for change in OTHERS} <= {"damaged", "opened"}
