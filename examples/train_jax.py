"""Trains a classifier of spike lists in JAX, on synthetic digits. All batches have one shape, so it compiles once."""

import argparse
import collections
import math

import jax
import jax.numpy as jnp

import tonicdp
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.transforms import DropEvent, ToSpikeList

TAU = 0.2  # The neurons' time constant, in seconds.
END = 0.32  # When their potentials are read.
LEARNING_RATE = 0.003

#: How often each function was traced. The Python in a jitted function runs only then.
traces = collections.Counter()


def potentials(weights, spikes):
    """The potential of a leaky neuron for each class, at the end of each recording."""
    is_spike = spikes["idx"] >= 0
    left_of_each = jnp.where(is_spike, jnp.exp((spikes["time"] - END) / TAU), 0)
    return jnp.einsum("bn,bnc->bc", left_of_each, weights[spikes["idx"]])


def loss_of(weights, spikes, labels, is_real):
    log_chances = jax.nn.log_softmax(potentials(weights, spikes))
    losses = -log_chances[jnp.arange(len(labels)), labels]
    return losses.mean(where=is_real)


@jax.jit
def train_step(weights, spikes, labels, is_real):
    traces["training"] += 1
    loss, gradient = jax.value_and_grad(loss_of)(weights, spikes, labels, is_real)
    return weights - LEARNING_RATE * gradient, loss


@jax.jit
def count_right(weights, spikes, labels, is_real):
    traces["testing"] += 1
    return jnp.sum(is_real & (potentials(weights, spikes).argmax(1) == labels))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--samples", type=int, default=600, help="how many digits to train on")
    options = parser.parse_args()

    train = SyntheticNMNIST("data", "train", options.samples)
    test = SyntheticNMNIST("data", "test", 100)
    most_events = max(int(pipe.statistics()["n_events"].max()) for pipe in (train, test))
    to_spikes = ToSpikeList(n_events=most_events)
    one_shape = {"batch_size": 32, "pad_last": True, "output": "numpy"}
    train_loader = tonicdp.Loader(train.map(DropEvent(0.1)).map(to_spikes), shuffle=True, seed=0, **one_shape)
    test_loader = tonicdp.Loader(test.map(to_spikes), **one_shape)

    weights = jnp.zeros((math.prod(train.sensor_size), len(train.classes)))
    for epoch in range(options.epochs):
        for batch in train_loader:
            weights, loss = train_step(weights, *batch)
        print(f"Epoch {epoch}: loss {loss:.2f}")

    right = sum(count_right(weights, *batch) for batch in test_loader)
    print(f"Test accuracy on synthetic digits: {right / len(test):.1%}")
    print(f"Traces: {traces['training']} for training, {traces['testing']} for testing")


if __name__ == "__main__":
    main()
