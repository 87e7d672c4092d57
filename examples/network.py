"""Train a small neural network on the digits by mini-batch descent, with a loss of your own.

The data are scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak): 1,797 images of 64
pixels. The network has one hidden layer of 32 units, and 2,410 weights in all.
"""

import numpy as np
from sklearn.datasets import load_digits

import gdfast

PIXELS, HIDDEN, CLASSES = 64, 32, 10
DECAY = 1e-4
EPOCHS = 30
METHODS = {
    "mini-batch": gdfast.SGD(0.1, batch_size=32),
    "with momentum": gdfast.SGD(gdfast.schedules.Cosine(0.1, EPOCHS), batch_size=32, momentum=0.9),
    "Adam": gdfast.Adam(0.01, batch_size=32),
}


def layers(weights):
    """The two matrices, whose last rows are the biases."""
    first, second = np.split(weights, [(PIXELS + 1) * HIDDEN])
    return first.reshape(-1, HIDDEN), second.reshape(-1, CLASSES)


def forward(weights, images):
    """The hidden units, and the logarithm of each digit's probability."""
    first, second = layers(weights)
    hidden = np.tanh(images @ first[:-1] + first[-1])
    scores = hidden @ second[:-1] + second[-1]
    scores -= scores.max(axis=1, keepdims=True)
    return hidden, scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def loss_and_gradient(weights, rows, images, digits):
    """The mean cross-entropy of these rows plus weight decay, and its gradient."""
    images, is_right = images[rows], digits[rows, None] == np.arange(CLASSES)
    hidden, log_p = forward(weights, images)
    at_scores = (np.exp(log_p) - is_right) / len(rows)
    at_hidden = at_scores @ layers(weights)[1][:-1].T * (1 - hidden**2)
    parts = images.T @ at_hidden, at_hidden.sum(axis=0), hidden.T @ at_scores, at_scores.sum(axis=0)
    loss = -log_p[is_right].mean() + DECAY / 2 * weights @ weights
    return loss, np.concatenate(parts, axis=None) + DECAY * weights


def main():
    images, digits = load_digits(return_X_y=True)
    images, rng = images / 16, np.random.default_rng(0)
    held_out, used = np.split(rng.permutation(len(digits)), [360])
    start = 0.1 * rng.standard_normal((PIXELS + 1) * HIDDEN + (HIDDEN + 1) * CLASSES)

    print(f"{'method':15} {'first loss':>10}  {'last loss':>9}  held-out accuracy")
    for name, method in METHODS.items():
        result = gdfast.minimize(
            loss_and_gradient,
            start,
            grad=True,
            args=(images[used], digits[used]),
            n_rows=len(used),
            method=method,
            max_iter=EPOCHS,
            tol=0,  # A network is trained for a set number of epochs, and not to its minimum.
        )
        guesses = forward(result.x, images[held_out])[1].argmax(axis=1)
        accuracy = np.mean(guesses == digits[held_out])
        print(f"{name:15} {result.history.loss[0]:10.4f}  {result.fun:9.4f}  {accuracy:.1%}")


if __name__ == "__main__":
    main()
