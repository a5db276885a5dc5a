"""PostgreSQL's rows are read as binary if all their types allow it, and are then the same as when read as text."""

import math
import random
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from support.copies import new_database

pytest_plugins = ["support.stores"]

VALUES = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767", "0"],
    "integer": ["-2147483648", "2147483647", "-1"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "float8": ["-0", "0", "NaN", "Infinity", "-Infinity", "5e-324", "1.7976931348623157e308", "0.1"],
    "date": ["0001-01-01", "9999-12-31", "1969-12-31", "2000-01-01", "1582-10-10"],
    "timestamp": ["0001-01-01", "9999-12-31 23:59:59.999999", "1999-12-31 23:59:59.999999", "1970-01-01"],
    "timestamptz": ["0001-01-01 00:00Z", "9999-12-31 23:59:59.999999Z", "1883-01-01 00:00:01+05:45"],
    "text": ["", " ", "\\N", "tab\t line\n 😀", "PGCOPY\n"],
    "char(4)": ["", "a", "größ"],
    "varchar(4)": ["", "a  "],
    "bytea": ["", "\\x00ff5c", "\\x5047434f50590aff0d0a000000000000000000"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "ffffffff-0102-0304-0506-0708090a0b0c"],
}


@pytest.fixture(scope="module")
def source():
    with new_database() as database:
        yield database


def exports(source, query):
    """The commands that read a query as binary and as text: a `time` column makes a read text."""
    for name, extra in [("binary", ""), ("text", ", null::time as extra")]:
        yield "export", "--store", source.url, "--query", f"select *{extra} from ({query}) q", "--to", f"{name}.parquet"


def read_both_ways(cli, source, query):
    for command in exports(source, query):
        cli.ok(*command)
    binary, text = (pq.read_table(cli.folder / f"{name}.parquet") for name in ("binary", "text"))
    text = text.drop_columns("extra")
    # A float's spelling tells -0.0 from 0.0, and makes NaN equal to itself.
    assert (binary.schema, repr(binary.to_pydict())) == (text.schema, repr(text.to_pydict()))
    return binary


def query_of(columns):
    """Of a dict from a type to its values as text. Each column ends in nulls."""
    arrays = (", ".join(f"$${value}$$" for value in values) for values in columns.values())
    lists = (f'unnest(array[{array}, null]::{type}[])::{type} as "{type}"' for array, type in zip(arrays, columns))
    return f"select {', '.join(lists)}"


def test_the_extremes_of_each_type_are_the_same(cli, source):
    table = read_both_ways(cli, source, query := query_of(VALUES))
    stored = zip(*source.sql(query))
    for type, expected in zip(VALUES, stored):
        read = table[type].to_pylist()
        assert read == list(expected) or repr(read) == repr(list(expected)), type
    assert math.copysign(1, table["float8"][0].as_py()) == -1


def test_decimals_of_each_scale_and_sign_are_the_same(cli, source):
    chance, columns = random.Random(1), {}
    for precision, scale in [*((38, scale) for scale in range(39)), (1, 0), (1, 1), (5, 3), (18, 4), (19, 2)]:
        digits = [0, 1, 10**precision - 1, *(10**zeros for zeros in range(0, precision, 3))]
        digits += [chance.randrange(10 ** chance.randint(1, precision)) for _ in range(8)]
        signed = sorted({sign * number for number in digits for sign in (1, -1)})
        columns[f"numeric({precision},{scale})"] = [f"{number}e-{scale}" for number in signed]
    table = read_both_ways(cli, source, query_of(columns))
    for type, values in columns.items():
        assert table[type].drop_null().to_pylist() == list(map(Decimal, values)), type


@pytest.mark.parametrize("rows", [0, 30000])
def test_no_rows_and_several_batches_are_the_same(cli, source, rows):
    query = f"select n, nullif(repeat('é', n % 50), '') as words from generate_series(1, {rows}) n"
    assert read_both_ways(cli, source, query).num_rows == rows


def test_a_value_larger_than_a_batch_is_the_same(cli, source):
    table = read_both_ways(cli, source, "select repeat('ab', n) as words from unnest('{1,1500000,2}'::int[]) n")
    assert [len(words) for words in table["words"].to_pylist()] == [2, 3_000_000, 4]


@pytest.mark.parametrize(
    "value, type",
    [
        ("infinity", "date"),
        ("-infinity", "date"),
        ("infinity", "timestamp"),
        ("-infinity", "timestamptz"),
        ("NaN", "numeric(5,2)"),
        ("10000-01-01", "date"),
        ("0001-12-31 BC", "date"),
        ("5874897-12-31", "date"),
        ("10000-01-01 00:00", "timestamp"),
        ("294276-12-31 23:59:59", "timestamp"),
        ("0001-12-31 23:59:59Z BC", "timestamptz"),
    ],
)
def test_what_a_logical_type_cannot_hold_is_the_same_error(cli, source, value, type):
    binary, text = (cli.failure(*command) for command in exports(source, f"select '{value}'::{type} as odd"))
    assert binary.partition('in column "odd"')[2] == text.partition('in column "odd"')[2] != ""
    assert value[0].isdigit() or f'"{value}"' in binary


def test_domains_and_another_encoding_are_read_as_their_values(cli, postgres, sqlite):
    name = f"{postgres.url.rpartition('/')[2]}_latin"
    postgres.sql(f"create database {name} encoding 'LATIN1' locale 'C' template template0")
    try:
        latin = type(postgres)(f"{postgres.url}_latin")
        latin.sql("""create domain small as smallint; create domain word as varchar(9);
            create table t as select 7::small as n, 'größe'::word as w""")
        cli.ok("import", latin.url, "--source-table", "t", "--store", sqlite.url)
    finally:
        postgres.sql(f"drop database {name} with (force)")
    assert sqlite.rows("t") == [(7, "größe")]
