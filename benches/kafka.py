"""Times catching up on a topic of JSON beside a Python consumer, and the delay from produce to visible.

Run it beside the test services: tests/run -- bash -c '$WEIRGATE_TEST_PYTHON benches/kafka.py --bin PATH'
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import psycopg
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from measure import Run, median, print_header, print_row, run

BROKER, POSTGRES = os.environ["WEIRGATE_TEST_KAFKA"], os.environ["WEIRGATE_TEST_POSTGRES"]
PARTITIONS = 8
COLUMNS = {
    "id": "bigint",
    "part": "bigint",
    "quantity": "bigint",
    "price": "double precision",
    "paid": "boolean",
    "ordered": "timestamptz",
    "carrier": "text",
    "remark": "text",
}
# Enough that a commit costs the Python consumer nothing to speak of.
PYTHON_BATCH = 20_000


def message(number: int) -> bytes:
    mixed = number * 2654435761 % 2**32
    values = [
        number,
        mixed % 200_000,
        1 + mixed % 50,
        mixed % 10_000_000 / 100,
        mixed % 3 == 0,
        f"2024-03-{1 + mixed % 28:02}T{mixed % 24:02}:{mixed % 59:02}:{number % 60:02}Z",
        ("AIR", "MAIL", "RAIL", "SHIP", "TRUCK")[mixed % 5],
        f"note {mixed:x} of order {number}",
    ]
    return json.dumps(dict(zip(COLUMNS, values)), separators=(",", ":")).encode()


@contextmanager
def new_topic() -> Iterator[str]:
    """Its name, which tables start with too."""
    admin, name = AdminClient({"bootstrap.servers": BROKER}), f"bench_{uuid.uuid4().hex[:8]}"
    admin.create_topics([NewTopic(name, PARTITIONS, 1)])[name].result()
    try:
        yield name
    finally:
        admin.delete_topics([name])[name].result()
        drop_tables(name)


def drop_tables(topic: str) -> None:
    sql(f"DROP TABLE IF EXISTS {topic}, {topic}_python, {topic}_offsets")


def sql(statement: str) -> tuple[object, ...] | None:
    with psycopg.connect(POSTGRES, autocommit=True) as database:
        cursor = database.execute(statement)
        return cursor.fetchone() if cursor.description else None


def fill(topic: str, count: int) -> int:
    """Gives the bytes sent."""
    producer, size = Producer({"bootstrap.servers": BROKER, "enable.idempotence": True, "linger.ms": 100}), 0
    for number in range(count):
        producer.produce(topic, value := message(number), partition=number % PARTITIONS)
        size += len(value)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    return size


def python_consumer(topic: str) -> None:
    """The peer: exactly once too, but with a fixed table, and no checks of its own."""
    # With the default backoff, librdkafka idles for a second whenever its queue has been full.
    settings = {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": BROKER, "group.id": topic, "fetch.wait.max.ms": 50} | settings)
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)])
    row, decode, unfinished = itemgetter(*COLUMNS), json.JSONDecoder().decode, PARTITIONS
    definition = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    save = f"INSERT INTO {topic}_offsets VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET next = excluded.next"
    with psycopg.connect(POSTGRES) as database, database.cursor() as cursor:
        cursor.execute(f"CREATE TABLE {topic}_python ({definition})")
        cursor.execute(f"CREATE TABLE {topic}_offsets (id int PRIMARY KEY, next bigint)")
        while unfinished:
            last = {}
            with cursor.copy(f"COPY {topic}_python FROM STDIN") as copy:
                for found in consumer.consume(PYTHON_BATCH, 0.1):
                    if (error := found.error()) is None:
                        copy.write_row(row(decode((found.value() or b"").decode())))
                        last[found.partition()] = found
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unfinished -= 1
                    else:
                        sys.exit(str(error))
            cursor.executemany(save, [(partition, (found.offset() or 0) + 1) for partition, found in last.items()])
            database.commit()
    consumer.close()


def consume(binary: Path, topic: str) -> list[str | Path]:
    return [binary, "consume", f"kafka://{BROKER}/{topic}", "--store", POSTGRES]


def catch_up(binary: Path, count: int, rounds: int) -> None:
    with new_topic() as topic:
        print(f"{count:,} messages on {PARTITIONS} partitions, {fill(topic, count) // 10**6} MB\n")
        contestants: dict[str, list[str | Path]] = {
            "weirgate": [*consume(binary, topic), "--until-end"],
            "Python": [sys.executable, __file__, "--python-consumer", topic],
        }
        runs: dict[str, list[Run]] = {name: [] for name in contestants}
        summary = f"SELECT count(*), sum(hashtext(({', '.join(COLUMNS)})::text)) FROM {topic}"
        for _ in range(rounds):
            drop_tables(topic)
            for name, command in contestants.items():
                sql("CHECKPOINT")
                runs[name].append(run(*command))
            if not (ours := sql(summary)) or ours[0] != count or ours != sql(f"{summary}_python"):
                sys.exit("the tables differ")
    print_header("Consumer", "Time", "Each run", "Messages a second", "Its CPU time", "Peak memory")
    for name, each in runs.items():
        done, times = median(each), ", ".join(f"{one.seconds:.1f}" for one in each)
        rate, peak = f"{count / done.seconds:,.0f}", f"{max(one.megabytes for one in each):.0f} MB"
        print_row(name, f"{done.seconds:.1f} s", times, rate, f"{done.cpu_seconds:.1f} s", peak)
    print(f"\nweirgate is {median(runs['Python']).seconds / median(runs['weirgate']).seconds:.2f} times as fast")


def delay(binary: Path, seconds: int, rate: int = 1000) -> None:
    """Produces at a steady rate, and looks for new rows every 5 ms."""
    with new_topic() as topic, psycopg.connect(POSTGRES, autocommit=True) as database, ThreadPoolExecutor() as pool:
        producer, count = Producer({"bootstrap.servers": BROKER}), seconds * rate
        sent: dict[int, float] = {}
        delays: list[float] = []

        def produce() -> None:
            began = time.perf_counter()
            for number in range(1, count + 1):
                time.sleep(max(0, began + number / rate - time.perf_counter()))
                sent[number] = time.perf_counter()
                producer.produce(topic, message(number), partition=number % PARTITIONS)
            producer.flush()

        def look() -> None:
            if consumer.poll() is not None:
                sys.exit("the consumer stopped")
            time.sleep(0.005)

        consumer = subprocess.Popen([*consume(binary, topic), "--quiet"])
        try:
            # The first message creates the table, and shows that the consumer has its partitions.
            producer.produce(topic, message(0))
            while sql(f"SELECT to_regclass('{topic}')") == (None,):
                look()
            database.execute(f"CREATE INDEX ON {topic} (id); SET enable_seqscan = off")
            producing, lowest = pool.submit(produce), 1
            while len(delays) < count:
                look()
                found = database.execute(f"SELECT id FROM {topic} WHERE id >= %s", [lowest]).fetchall()
                now = time.perf_counter()
                delays += [now - sent.pop(number) for (number,) in found if number in sent]
                lowest = min(sent.copy(), default=lowest)
            producing.result()
        finally:
            consumer.terminate()
            consumer.wait()
    percentiles = statistics.quantiles(delays, n=100)
    print(f"\nFrom produce to visible, at {rate:,} messages a second for {seconds} s, with the default settings:")
    print(f"median {percentiles[49]:.2f} s, 99th percentile {percentiles[98]:.2f} s, most {max(delays):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--bin", type=Path, help="a release build")
    which.add_argument("--python-consumer", metavar="TOPIC", help="runs only the peer")
    parser.add_argument("--messages", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=30, help="how long the delay is measured")
    options = parser.parse_args()
    if options.python_consumer:
        python_consumer(options.python_consumer)
    else:
        catch_up(options.bin, options.messages, options.rounds)
        delay(options.bin, options.seconds)


if __name__ == "__main__":
    main()
