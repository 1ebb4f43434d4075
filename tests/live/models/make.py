"""Writes real models of every kind into a folder: python tests/live/models/make.py FOLDER."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.normal(0, 0.3, shape).astype(np.float32)


def classifier(folder):
    """One model of 4 * 28 + 144 * 10 + 10 = 1,562 parameters, in five formats."""
    image = keras.Input((8, 8, 3), name="image")
    x = keras.layers.Conv2D(4, 3, activation="relu", bias_initializer="random_normal")(image)
    x = keras.layers.Dropout(0.5)(keras.layers.Flatten()(x))
    model = keras.Model(image, keras.layers.Dense(10, "softmax", bias_initializer="random_normal", name="scores")(x))
    model.save(folder / "classifier.keras")
    model.save(folder / "classifier.h5")
    model.export(folder / "saved_model", verbose=False)
    function = tf.function(lambda image: model(image, training=False), autograph=False)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec((None, 8, 8, 3))))
    (folder / "frozen.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved_model"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([RANDOM.uniform(-1, 1, (1, 8, 8, 3)).astype("f")] for _ in range(50))
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (folder / "quantized.tflite").write_bytes(converter.convert())


@keras.saving.register_keras_serializable("ours")
class Doubler(keras.layers.Layer):
    def call(self, x):
        return 2 * x


def other_keras(folder):
    tokens, extra = keras.Input((None,), dtype="int32", name="tokens"), keras.Input((2,), name="extra")
    x = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(5, 8)(tokens))
    x = keras.layers.Dense(3, name="topic")(keras.layers.Concatenate()([x, extra]))
    keras.Model([tokens, extra], x).save(folder / "embedding.keras")
    keras.Sequential([keras.Input((2,)), Doubler()]).save(folder / "custom.keras")
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1)]).save(folder / "lambda.keras")


def table(folder):
    """Text in, through a vocabulary that is an asset."""
    (folder / "words.txt").write_text("the\ngood\n")
    module = tf.Module()
    words = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)
    serve = tf.function(lambda text: {"ids": module.table.lookup(text)}, autograph=False)
    tf.saved_model.save(module, folder / "table", serve.get_concrete_function(tf.TensorSpec([None], tf.string)))
    (folder / "words.txt").unlink()


def checkpoint(folder, name, batch):
    """A training graph, pinned to a GPU, of 6 * 8 + 8 + 8 * 3 + 3 = 83 parameters."""
    with tf.Graph().as_default():
        features, labels = batch()
        keep_prob = v1.placeholder(tf.float32, name="keep_prob" if name == "queue" else None)
        with tf.device("/gpu:0"):
            w1, b1, w2, b2 = (v1.Variable(weights(*shape)) for shape in ((6, 8), (8,), (8, 3), (3,)))
            hidden = tf.nn.relu(features @ w1 + b1, name="hidden")
            v1.assign_sub(mean := v1.Variable(weights(8), trainable=False), 0.1 * (mean - tf.reduce_mean(hidden, 0)))
            v1.summary.scalar("sparsity", tf.nn.zero_fraction(hidden))
            logits = tf.add(tf.nn.dropout(hidden, 1 - keep_prob) @ w2, b2, name="logits")
            if name == "queue":
                tf.nn.softmax(logits, name="probabilities")
                cost = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            else:
                cost = tf.square(logits - tf.one_hot(labels, 3))
            cost = tf.reduce_mean(cost) + 0.01 * tf.reduce_sum(tf.square(w1))
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
        v1.train.AdamOptimizer().minimize(cost, v1.train.get_or_create_global_step())
        with v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session:
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, str(folder / name / "model.ckpt"), 7)
            v1.train.write_graph(session.graph, str(folder / name), "graph.pbtxt")
            frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["logits"])
            (folder / f"{name}.pb").write_bytes(frozen.SerializeToString())


def from_queue():
    return v1.train.shuffle_batch([tf.random.normal([6]), tf.constant(1, tf.int64)], 4, 100, 10, name="batch")


def from_iterator():
    data = tf.data.Dataset.from_tensor_slices((weights(8, 6), np.zeros(8, np.int64))).batch(4)
    return v1.data.make_initializable_iterator(data).get_next()


def graph(path, shape, build, dtype=tf.float32):
    with tf.Graph().as_default() as made:
        tf.identity(build(v1.placeholder(dtype, shape, name="x")), name="y")
    text = path.suffix == ".pbtxt"
    path.write_bytes(str(made.as_graph_def()).encode() if text else made.as_graph_def().SerializeToString())


def slow(x):
    return tf.nn.relu(tf.linalg.inv(tf.tanh(x) + 20 * tf.eye(400), name="planted"))


def transposed(x):
    return tf.reduce_max(tf.transpose(x, [0, 3, 1, 2], name="to_nchw")[:, :, :2] * weights(32, 1, 1), axis=1)


def left_in_training(x):
    x, _, _ = v1.nn.fused_batch_norm(tf.debugging.check_numerics(x, "x"), weights(3), weights(3), is_training=True)
    return tf.nn.dropout(x, 0.5)


def main(folder):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    keras.utils.set_random_seed(0)
    classifier(folder)
    other_keras(folder)
    table(folder)
    checkpoint(folder, "queue", from_queue)
    checkpoint(folder, "iterator", from_iterator)
    graph(folder / "slow.pb", (None, 400, 400), slow)
    graph(folder / "transpose.pb", (None, 256, 256, 32), transposed)
    graph(folder / "training.pb", (None, 4, 4, 3), left_in_training)
    graph(folder / "open.pbtxt", (None, None, 3), tf.sqrt)
    graph(folder / "nan.pb", (None, None, 3), lambda x: tf.sqrt(x - 0.5))
    graph(folder / "constant.pb", (None, 3), lambda x: 0 * x)
    graph(folder / "jpeg.pb", (), tf.io.decode_jpeg, tf.string)


if __name__ == "__main__":
    main(sys.argv[1])
