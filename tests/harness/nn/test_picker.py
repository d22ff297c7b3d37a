import pytest
import torch
from toy import penalised, picked_in_order, seeded

from harness.kernels.categorical import Shaping
from harness.kernels.penalties import Penalties
from harness.nn.picker import Picker

PENALTIES = [
    Penalties(frequency=2),
    Penalties(frequency=2, deficit=1, adjacency=5),
    Penalties(frequency=11.5, deficit=2, adjacency=10),
    Penalties(frequency=0.1, deficit=20),
    Penalties(adjacency=3, window=2, decay=0.9),
    Penalties(deficit=5, adjacency=3, window=40, decay=0.0),
]
LENGTH = 12


def picker_and_logits(vocab_size):
    """All positions favour the same few tokens, so that penalties have repeats to act on."""
    random = seeded()
    picker = Picker(vocab_size)
    picker.unigram.copy_((3 * torch.randn(vocab_size, generator=random)).softmax(0))
    favour = 3 * torch.randn(4, 1, vocab_size, generator=random)
    return picker, favour + torch.randn(4, LENGTH, vocab_size, generator=random)


@pytest.mark.parametrize("vocab_size", [5, 200])  # fewer and more than the shortlist holds
@pytest.mark.parametrize("penalties", PENALTIES)
def test_picking_in_order_equals_a_loop_over_the_whole_vocabulary(vocab_size, penalties):
    picker, logits = picker_and_logits(vocab_size)
    expected = [picked_in_order(row, picker.unigram, penalties) for row in logits]
    assert expected != logits.argmax(-1).tolist()
    assert picker.pick_in_order(logits, penalties).tolist() == expected


def test_the_shortlist_outlasts_penalties_that_forbid_every_repeat():
    logits = -torch.arange(100.0).expand(1, LENGTH, -1)
    assert Picker(100).pick_in_order(logits, Penalties(frequency=1000)).tolist() == [list(range(LENGTH))]


@pytest.mark.parametrize("penalties", PENALTIES)
def test_penalised_logits_depend_only_on_earlier_tokens(penalties):
    picker, logits = picker_and_logits(5)
    history = torch.randint(5, (4, LENGTH), generator=seeded(1))
    for position in range(LENGTH):
        ours = picker.penalise(logits[:, position], history, torch.tensor([position]), penalties)
        for row, own in enumerate(history[:, :position].tolist()):
            expected = penalised(logits[row, position], own, picker.unigram, LENGTH, penalties)
            torch.testing.assert_close(ours[row], expected)


def test_without_penalties_the_best_token_wins():
    picker, logits = picker_and_logits(200)
    assert torch.equal(picker.pick_in_order(logits, Penalties()), logits.argmax(-1))


@pytest.mark.parametrize(
    "shaping", [Shaping(temperature=0), Shaping(temperature=1e-40), Shaping(top_k=1), Shaping(top_p=0)]
)
def test_every_way_to_ask_for_greedy_ignores_the_noise(shaping):
    picker, logits = picker_and_logits(200)
    noise = torch.rand(4, LENGTH, dtype=torch.float64, generator=seeded())
    assert torch.equal(picker.pick(logits, noise, shaping), logits.argmax(-1))
