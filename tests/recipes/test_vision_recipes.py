"""Small versions of well-known recipes for pictures. Each must beat a baseline that owes nothing to nbnn."""

import itertools

import numpy as np
from nbnn.optimizers import Adam
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, roc_auc_score

import nbnn
from nbnn import layers as L
from nbnn import ops

PIXELS, LABELS = load_digits(return_X_y=True)
DIGITS = (PIXELS / 16).reshape(-1, 8, 8, 1).astype("float32")


def _partners(random, alike):
    """For each digit another one, of its own class where `alike` holds and of another class elsewhere."""
    return np.array(
        [random.choice(np.flatnonzero((label == LABELS) == same)) for label, same in zip(LABELS, alike, strict=True)]
    )


def _distances(a, b):
    return np.linalg.norm((a - b).reshape(len(a), -1), axis=1)


def test_siamese_network_with_a_contrastive_loss():
    random = np.random.default_rng(0)
    differ = random.integers(2, size=len(DIGITS))
    others = DIGITS[_partners(random, differ == 0)]

    def contrastive(y_true, y_pred):
        return ops.mean((1 - y_true) * ops.square(y_pred) + y_true * ops.square(ops.maximum(1 - y_pred, 0)))

    tower = nbnn.Sequential(
        [nbnn.Input((8, 8, 1)), L.BatchNormalization(), L.Flatten(), L.Dense(64, "tanh"), L.Dense(16, "tanh")]
    )
    left, right = nbnn.Input((8, 8, 1)), nbnn.Input((8, 8, 1))
    squares = ops.sum(ops.square(tower(left) - tower(right)), axis=1, keepdims=True)
    distance = L.BatchNormalization()(ops.sqrt(ops.maximum(squares, 1e-7)))
    model = nbnn.Model([left, right], L.Dense(1, "sigmoid", kernel_initializer="ones")(distance), seed=0)
    model.compile(loss=contrastive, optimizer=nbnn.optimizers.RMSprop(0.003), metrics=["accuracy"])
    held_out = ([DIGITS[1500:], others[1500:]], differ[1500:])
    run = model.fit([DIGITS[:1500], others[:1500]], differ[:1500], validation_data=held_out, epochs=15)

    scores = model.predict(held_out[0])[:, 0]
    assert roc_auc_score(differ[1500:], scores) > roc_auc_score(differ[1500:], _distances(*held_out[0])) + 0.03
    assert np.isclose(run.history["val_accuracy"][-1], accuracy_score(differ[1500:], scores > 0.5))


def test_triplet_network():
    random = np.random.default_rng(0)
    triplets = [DIGITS, *(DIGITS[_partners(random, np.full(len(DIGITS), alike))] for alike in (True, False))]

    def triplet_step(step, pictures):
        anchor, positive, negative = (step.model(each) for each in pictures)
        near, far = ops.sum((anchor - positive) ** 2, -1), ops.sum((anchor - negative) ** 2, -1)
        step.minimize(ops.maximum(near - far + 0.5, 0))
        return {"ordered": near < far}

    model = nbnn.Sequential([nbnn.Input((8, 8, 1)), L.Flatten(), L.Dense(64, "relu"), L.Dense(16)], seed=0)
    held_out = [each[1500:] for each in triplets]
    run = model.fit([each[:1500] for each in triplets], train_step=triplet_step, epochs=10, validation_data=(held_out,))

    def ordered(anchor, positive, negative):
        return np.mean(_distances(anchor, positive) < _distances(anchor, negative))

    assert np.isclose(run.history["val_ordered"][-1], ordered(*map(model.predict, held_out)))
    assert run.history["val_ordered"][-1] > ordered(*held_out) + 0.03


def test_reading_captchas_with_ctc():
    random = np.random.default_rng(0)
    glyphs = random.random((5, 8, 4)) > 0.5
    glyphs[0] = 0
    texts = random.integers(1, 5, size=(600, 3)) * (np.arange(3) < random.integers(1, 4, size=(600, 1)))
    pictures = random.normal(0, 0.1, (600, 24, 8, 1))
    for picture, text in zip(pictures, texts, strict=True):
        for place, letter in enumerate(text):
            start = 8 * place + random.integers(3)
            picture[start : start + 4, :, 0] += glyphs[letter].T

    model = nbnn.Sequential(
        [
            nbnn.Input((24, 8, 1)),
            L.Conv2D(8, 3, activation="relu", padding="same", kernel_initializer="he_normal"),
            L.MaxPooling2D(2),
            L.Reshape((12, 32)),
            L.Bidirectional(L.LSTM(16, return_sequences=True, dropout=0.1)),
            L.Dense(5, "softmax"),
        ],
        seed=0,
    )
    model.fit(pictures[:512], texts[:512], loss="ctc", optimizer=Adam(0.01), epochs=15)

    paths = model.predict(pictures[512:]).argmax(-1)
    read = [[letter for letter, _ in itertools.groupby(path) if letter] for path in paths]
    assert (
        np.mean([got == list(text[text > 0]) for got, text in zip(read, texts[512:], strict=True)]) > 0.9
    )  # A guess gets 1 in 12.


def test_segmentation_with_unlabelled_borders():
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[:16, :16]
    centres = random.uniform(4, 12, (2, 288, 1, 1))
    radius = np.hypot(rows - centres[0], columns - centres[1])
    truth = (radius < 4) * random.integers(1, 3, (288, 1, 1))
    pictures = np.clip(60 * np.eye(3)[truth] + random.normal(100, 40, (288, 16, 16, 3)), 0, 255).astype("uint8")
    masks = np.where(abs(radius - 4) < 0.7, 255, truth).astype("uint8")

    picture = nbnn.Input((16, 16, 3))
    x = L.Rescaling(1 / 64, -2)(L.RandomRotation(0.1)(L.RandomFlip("horizontal")(picture)))
    fine = L.Conv2D(8, 3, padding="same", activation="relu")(x)
    coarse = L.ReLU()(L.BatchNormalization()(L.SeparableConv2D(8, 3, strides=2, padding="same")(fine)))
    model = nbnn.Model(picture, L.Conv2D(3, 1, activation="softmax")(fine + L.UpSampling2D(2)(coarse)), seed=0)
    loss = nbnn.losses.SparseCategoricalCrossentropy(ignore_class=255)
    model.compile(optimizer=Adam(0.02), loss=loss, metrics=["accuracy"])
    run = model.fit(pictures[:256], masks[:256], epochs=8, validation_data=(pictures[256:], masks[256:]))

    known = masks[256:] != 255
    wanted = masks[256:][known]
    accuracy = accuracy_score(wanted, model.predict(pictures[256:]).argmax(-1)[known])
    assert np.isclose(run.history["val_accuracy"][-1], accuracy)
    assert 1 - accuracy < np.mean(wanted != 0) / 4  # What a guess of "background" gets wrong.


class VectorQuantizer(nbnn.Layer):
    codes: int

    def build(self, x):
        book = self.param("book", (self.codes, x.shape[-1]), "random_uniform")
        flat = ops.reshape(x, (-1, x.shape[-1]))
        distances = ops.sum(flat**2, axis=1, keepdims=True) + ops.sum(book**2, axis=1) - 2 * flat @ book.T
        nearest = ops.reshape(ops.one_hot(ops.argmin(distances, axis=1), self.codes) @ book, x.shape)
        commitment = ops.mean((ops.stop_gradient(nearest) - x) ** 2)
        self.add_loss(0.25 * commitment + ops.mean((nearest - ops.stop_gradient(x)) ** 2))
        return x + ops.stop_gradient(nearest - x)


def test_vector_quantized_autoencoder():
    model = nbnn.Sequential(
        [
            nbnn.Input((8, 8, 1)),
            L.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
            L.Conv2D(4, 1),
            VectorQuantizer(16),
            L.Conv2DTranspose(16, 3, strides=2, padding="same", activation="relu"),
            L.Conv2DTranspose(1, 3, padding="same"),
        ],
        seed=0,
    )
    variance = float(DIGITS.var())
    model.fit(DIGITS, DIGITS, loss=lambda y, guess: (y - guess) ** 2 / variance, optimizer=Adam(0.005), epochs=10)

    one_code_a_picture = KMeans(16, random_state=0).fit(PIXELS / 16).inertia_ / PIXELS.size
    assert np.mean((model.predict(DIGITS) - DIGITS) ** 2) < one_code_a_picture


def test_classifying_3d_scans():
    random = np.random.default_rng(0)
    scans, ill = random.normal(size=(320, 8, 8, 8, 1)), np.arange(320) % 2
    for scan, (a, b, c) in zip(scans[1::2], random.integers(1, 5, (160, 3)), strict=True):
        scan[a : a + 3, b : b + 3, c : c + 3] += 1.5
    scans -= scans.mean((1, 2, 3), keepdims=True)

    model = nbnn.Sequential(
        [
            nbnn.Input((8, 8, 8, 1)),
            L.Conv3D(8, 3, activation="relu"),
            L.MaxPool3D(2),
            L.BatchNormalization(),
            L.GlobalAveragePooling3D(),
            L.Dropout(0.1),
            L.Dense(1, "sigmoid"),
        ],
        seed=0,
    )
    rate = nbnn.schedules.Factor(0.02, step=50, factor=0.9)
    model.compile(loss="binary_crossentropy", optimizer=Adam(rate), metrics=["acc"])
    early = nbnn.callbacks.EarlyStopping(monitor="val_acc", patience=15)
    model.fit(scans[:256], ill[:256], epochs=12, validation_data=(scans[256:], ill[256:]), callbacks=[early], verbose=2)

    brightest = roc_auc_score(ill[256:], scans[256:].max((1, 2, 3, 4)))
    assert roc_auc_score(ill[256:], model.predict(scans[256:])) > max(brightest, 0.9)


class DepthToSpace(nbnn.Layer):
    factor: int

    def build(self, x):
        rows, height, width, depth = ops.shape(x)
        blocks = ops.reshape(x, (rows, height, width, self.factor, self.factor, depth // self.factor**2))
        return ops.reshape(
            ops.transpose(blocks, (0, 1, 3, 2, 4, 5)), (rows, height * self.factor, width * self.factor, -1)
        )


def test_super_resolution_by_sub_pixel_convolution():
    small = DIGITS.reshape(-1, 4, 2, 4, 2, 1).mean((2, 4))

    def psnr(y_true, y_pred):
        return -10 * ops.log(ops.mean((y_true - y_pred) ** 2, axis=(1, 2, 3))) / np.log(10)

    model = nbnn.Sequential(
        [
            nbnn.Input((None, None, 1)),
            L.Conv2D(16, 3, padding="same", activation="relu", kernel_initializer="orthogonal"),
            L.Conv2D(4, 3, padding="same", kernel_initializer="orthogonal"),
            DepthToSpace(2),
        ],
        seed=0,
    )
    model.compile(optimizer=Adam(0.01), loss=nbnn.losses.MeanSquaredError(), metrics=[psnr])
    run = model.fit(small[:1500], DIGITS[:1500], epochs=20, validation_data=(small[1500:], DIGITS[1500:]))

    def decibels(guess):
        return np.mean(-10 * np.log10(np.mean((guess - DIGITS[1500:]) ** 2, axis=(1, 2, 3))))

    assert np.isclose(run.history["val_psnr"][-1], decibels(model.predict(small[1500:])))
    assert run.history["val_psnr"][-1] > decibels(small[1500:].repeat(2, 1).repeat(2, 2)) + 3
