"""PySpark writes a dataset through the S3 endpoint, and a tf.data pipeline trains on it through a mount.

Both stages share one cache, so the second fetches nothing from the bucket, which here is a local stand-in.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import feedline
from harness.bucket import Bucket
from harness.daemon import Daemon

ROWS = 400_000
SHARDS = 8

# The version has to match the Hadoop in PySpark. Spark fetches it, and the AWS SDK, from Maven Central.
S3_CONNECTOR = "org.apache.hadoop:hadoop-aws:3.4.2"
KEYS_FROM_VARIABLES = "software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider"


def prepare(variables: dict[str, str], jars: Path) -> None:
    """Writes random points as CSV shards, each labelled with its side of the line x + y = 1."""
    from pyspark.sql import SparkSession, functions

    settings = {
        "spark.jars.packages": S3_CONNECTOR,
        "spark.jars.ivy": str(jars),
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.log.level": "ERROR",
        # Hadoop takes the keys from the environment, but not the endpoint.
        "spark.hadoop.fs.s3a.endpoint": variables["AWS_ENDPOINT_URL"],
        "spark.hadoop.fs.s3a.endpoint.region": variables["AWS_REGION"],
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.hadoop.fs.s3a.aws.credentials.provider": KEYS_FROM_VARIABLES,
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        points = spark.range(ROWS, numPartitions=SHARDS).select(
            functions.rand(1).alias("x"), functions.rand(200).alias("y")
        )
        points.withColumn("label", (points.x + points.y > 1).cast("int")).write.csv("s3a://work/points")


def train(folder: Path) -> tuple[int, float]:
    """Returns the number of rows, and the accuracy."""
    import tensorflow as tf

    shards = tf.data.Dataset.list_files(f"{folder}/part-*.csv", seed=1)
    rows = shards.interleave(
        lambda shard: tf.data.experimental.CsvDataset(shard, [tf.float32] * 3),
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    batches = rows.batch(1000).map(lambda x, y, label: (tf.stack([x, y], axis=1), label))
    model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1, activation="sigmoid")])
    model.compile(tf.keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    count = 0
    for features, labels in batches:
        _, accuracy = model.train_on_batch(features, labels)
        count += len(labels)
    return count, float(accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev example", description=__doc__)
    parser.add_argument("--scratch", type=Path, required=True, help="a folder on the disk to use")
    scratch = parser.parse_args().scratch.resolve()

    with tempfile.TemporaryDirectory(dir=scratch, prefix="example-") as name:
        root = Path(name)
        (root / "buckets/lake").mkdir(parents=True)
        (root / "buckets/lake/README").write_text("The stand-in knows only buckets that hold something.")
        with Bucket(root / "buckets") as bucket, Daemon(root / "home", bucket.environment) as daemon:
            daemon.run("source", "add", "work", "s3://lake/work", "--read-write")
            os.environ.update(
                daemon.client_environment(), SPARK_LOCAL_IP="127.0.0.1", TF_CPP_MIN_LOG_LEVEL="3"
            )

            prepare(feedline.env(), scratch / "jars")
            written = bucket.counts()
            with feedline.mount("feedline://work/points") as folder:
                count, accuracy = train(folder)
            fetched = written.bytes + bucket.counts().bytes

    print(f"Spark wrote {written.received:,} bytes to the bucket.")
    print(f"TensorFlow trained on {count:,} rows, to an accuracy of {accuracy:.3f}.")
    print(f"Both together fetched {fetched:,} bytes from the bucket.")
    sys.exit(0 if count == ROWS and fetched == 0 else 1)


if __name__ == "__main__":
    main()
