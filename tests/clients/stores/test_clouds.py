"""`az://` and `gs://` against their emulators, as a source and as the place of Delta tables."""

import base64
import io

import pyarrow as pa
import pyarrow.parquet as pq
from support.stores import CSV, MORE_CSV, MORE_ROWS, ROWS, changes, on

pytest_plugins = ["support.stores", "support.clouds"]

both_clouds = on("azure", "google")


@both_clouds
def test_objects_are_a_source_and_load_once(cli, sqlite, target):
    pq.write_table(pa.table({"id": [3], "item": ["nut"]}), parquet := io.BytesIO())
    target.put("drop/a b.csv", CSV.encode())
    target.put("dropped.csv", MORE_CSV.encode())
    arguments = "import", f"{target.url}/drop/", "--store", sqlite.url, "--table", "orders", "--once"
    cli.ok(*arguments, env=target.variables)
    target.put("drop/b.parquet", parquet.getvalue())

    assert [cli.ok(*arguments, env=target.variables)["status"] for _ in range(2)] == ["committed", "skipped"]

    assert sqlite.rows("orders") == ROWS + MORE_ROWS
    assert "missing.csv" in cli.failure("import", f"{target.url}/missing.csv", env=target.variables)


@both_clouds
def test_a_delta_table_is_loaded_upserted_and_maintained(cli, delta, target):
    url = f"delta:{target.url}/lake"

    def run(*arguments):
        return cli.ok(*arguments, env=target.variables)

    layout = "--partition-by", "shop", "--table-option", "delta.deletedFileRetentionDuration=interval 0 seconds"
    first = cli.importing(url, "id,n,shop\n1,1,a b\n2,2,a b\n3,3,\n", *layout, "--key", "k")
    run(*first)
    upsert = run(*cli.importing(url, "id,n,shop\n2,20,a b\n4,4,a b\n", "--mode", "upsert", "--on", "id"))
    [table] = run("maintain", "--store", url)["tables"]

    assert changes(upsert) == (1, 1, 0, 0) and (table["compacted_files"], table["removed_files"]) == (2, 3)
    assert run(*first)["status"] == "already_committed"
    for key, data in target.contents().items():
        cli.write(key, data)
    assert delta.rows("orders") == [(1, 1, "a b"), (2, 20, "a b"), (3, 3, None), (4, 4, "a b")]
    assert len(delta.data_files()) == 2


def test_a_wrong_azure_key_is_refused_and_not_shown(cli, azure):
    azure.put("orders.csv", CSV.encode())
    wrong = base64.b64encode(b"wrong-secret").decode()
    variables = azure.variables | {"AZURE_STORAGE_ACCOUNT_KEY": wrong}
    shown = cli.output("import", f"{azure.url}/orders.csv", env=variables, status=1)
    shown += cli.output(*cli.importing(f"delta:{azure.url}/lake", CSV), env=variables, status=1)
    assert wrong not in shown and list(azure.contents()) == ["orders.csv"]
