"""Sampling on the chip: temperature, top-k and top-p, from a seed.

A step leaves its logits in state. Each entry point here reads them, and the host runs those that the user
asked for, in the order in which `transformers` applies them:

    keep_top_k, keep_top_p     set the logits of all other tokens to minus infinity
    sample                     draws a token, in place of the greedy one that the step chose

All three are one search. Give each token a whole-number key and a weight, and find the largest threshold for
which the weights of the keys at or above it reach a goal. Each round of the search tries several thresholds
at once, and settles a few more of the threshold's bits. That needs only sums over the vocabulary, and takes
fewer exchanges than sorting it would. Tokens whose logits tie at a threshold are all kept.
"""

import numpy as np
from numpy.typing import ArrayLike

from tilewright.arrays import Ints, ceil_div
from tilewright.graph import Graph, Value

BITS_A_ROUND = 3
KEY_BITS, KEY_STEP = 27, 2.0**-16
"""A logit's key counts its distance from the largest in such steps, up to a distance of 2,048."""

RANDOM_WORDS, RANDOM_BITS = 4, 23
"""The state of Marsaglia's xorshift128 generator, and how many of its bits make a uniform number."""


class Sampler:
    """A Graph with the state that sampling shares with the steps."""

    def __init__(self, batch: int, vocabulary: int) -> None:
        self.graph = Graph()
        self.batch, self.vocabulary = batch, vocabulary

    def state(self, name: str) -> Value:
        initial: dict[str, ArrayLike] = {
            "logits": np.zeros((self.batch, self.vocabulary), np.float32),
            "token": np.zeros(self.batch, np.int32),
            "temperature": np.float32(1),
            "top_k": np.float32(1),
            "top_p": np.float32(1),
            "random": np.ones((RANDOM_WORDS, self.batch), np.int32),
        }
        return self.graph.state(name, initial[name])


def configure(batch: int, vocabulary: int) -> Graph:
    """The entry point that takes the settings from the host, once for each call of `generate`."""
    sampler = Sampler(batch, vocabulary)
    g = sampler.graph
    for name in ("temperature", "top_k", "top_p", "random"):
        state = sampler.state(name)
        g.update_state(state, g.input(name, state.shape, str(state.dtype)))
    return g


def random_words(seed: int, prompts: range) -> Ints:
    """The generator's first state for each prompt. It is never all zeros, from which it would not move."""
    words = [np.random.SeedSequence([seed, prompt]).generate_state(RANDOM_WORDS) | 1 for prompt in prompts]
    return np.array(words).T.astype(np.int32)


def keep_top_k(batch: int, vocabulary: int) -> Graph:
    sampler = Sampler(batch, vocabulary)
    g, logits = sampler.graph, sampler.state("logits")
    with g.named("top_k"):
        keys = _keys(g, _below_largest(g, logits))
        goal = g.broadcast(sampler.state("top_k"), (batch,))
        _keep_from(g, logits, keys, _threshold(g, keys, KEY_BITS, g.constant(np.float32(1)), goal))
    return g


def keep_top_p(batch: int, vocabulary: int) -> Graph:
    sampler = Sampler(batch, vocabulary)
    g, logits = sampler.graph, sampler.state("logits")
    with g.named("top_p"):
        below = _below_largest(g, logits)
        keys, weights = _keys(g, below), _weights(g, below, sampler.state("temperature"))
        goal = g.map("mul", g.reduce("sum", weights), sampler.state("top_p"))
        _keep_from(g, logits, keys, _threshold(g, keys, KEY_BITS, weights, goal))
    return g


def sample(batch: int, vocabulary: int) -> Graph:
    """With each token's own number as its key, the search inverts the cumulative distribution."""
    sampler = Sampler(batch, vocabulary)
    g, token = sampler.graph, sampler.state("token")
    with g.named("sample"):
        weights = _weights(g, _below_largest(g, sampler.state("logits")), sampler.state("temperature"))
        goal = g.map("mul", g.reduce("sum", weights), _uniform(g, sampler.state("random")))
        numbers = g.broadcast(g.constant(np.arange(vocabulary)), weights.shape)
        drawn = _threshold(g, numbers, (vocabulary - 1).bit_length(), weights, goal)
        # Two sums of the same weights may round differently, so about once in ten million draws the search
        # ends on a token of no weight. The greedy token stays then.
        is_drawn = g.map("eq", numbers, g.reshape(drawn, (batch, 1)))
        possible = g.map("gt", g.reduce("sum", g.map("select", is_drawn, weights, 0)), 0)
        chosen = g.map("select", possible, drawn, token)
    g.update_state(token, chosen)
    g.output(chosen, "token")
    return g


def _below_largest(g: Graph, logits: Value) -> Value:
    return g.map("sub", logits, g.reduce("max", logits, keepdims=True))


def _weights(g: Graph, below_largest: Value, temperature: Value) -> Value:
    """Numbers in proportion to the tokens' probabilities."""
    return g.map("exp", g.map("div", below_largest, temperature))


def _keys(g: Graph, below_largest: Value) -> Value:
    """Whole numbers in the order of the logits. Only the largest logit has the largest key."""
    reach = 2**KEY_BITS
    steps = g.map("mul", g.map("max", below_largest, -reach * KEY_STEP), 1 / KEY_STEP)
    return g.map("add", g.cast(g.map("floor", steps), "i32"), reach - 1)


def _threshold(g: Graph, keys: Value, bits: int, weights: Value, goal: Value) -> Value:
    """For each row, the largest t for which the weights of the keys from t up reach the goal, or else 0."""
    (batch, vocabulary), rounds = keys.shape, max(ceil_div(bits, BITS_A_ROUND), 1)
    strides = 2 ** (BITS_A_ROUND * np.arange(rounds)[::-1])
    offsets = np.outer(strides, np.arange(1, 2**BITS_A_ROUND))  # [round, trial]
    keys = g.reshape(keys, (batch, 1, vocabulary))
    weights = g.reshape(g.broadcast(weights, (batch, vocabulary)), keys.shape)

    def refine(_: Value, low: Value, offset: Value) -> Value:
        trials = g.map("add", low, offset)
        counted = g.map("ge", keys, g.reshape(trials, (*trials.shape, 1)))
        reached = g.map(
            "ge", g.reduce("sum", g.map("select", counted, weights, 0)), g.reshape(goal, (batch, 1))
        )
        return g.reduce("max", g.map("select", reached, trials, low), keepdims=True)

    (found,) = g.repeat(rounds, refine, [g.constant(np.zeros((batch, 1), np.int32))], [g.constant(offsets)])
    return g.reshape(found, (batch,))


def _keep_from(g: Graph, logits: Value, keys: Value, threshold: Value) -> None:
    kept = g.map("ge", keys, g.reshape(threshold, (-1, 1)))
    g.update_state(logits, g.map("select", kept, logits, -np.inf))


def _uniform(g: Graph, words: Value) -> Value:
    """Advance each prompt's generator, and give a number that is above 0 and below 1."""
    oldest, newest = g.slice(words, 0, 0, 1), g.slice(words, 0, RANDOM_WORDS - 1)
    mixed = g.map("xor", oldest, g.map("shift_left", oldest, 11))
    mixed = g.map("xor", mixed, g.map("shift_right_logical", mixed, 8))
    mixed = g.map("xor", mixed, g.map("xor", newest, g.map("shift_right_logical", newest, 19)))
    g.update_state(words, g.concat([g.slice(words, 0, 1), mixed], 0))
    whole = g.cast(g.map("shift_right_logical", g.reshape(mixed, (-1,)), 32 - RANDOM_BITS), "f32")
    return g.map("mul", g.map("add", whole, 0.5), 2.0**-RANDOM_BITS)
