import torch
from torch.nn import functional as F

from densecap_d2.layers import CrissCrossAttention, DilatedContext

HEIGHT, WIDTH = 4, 6
EVERYWHERE = torch.ones(2, 1, HEIGHT, WIDTH, dtype=torch.bool)
ROWS, COLUMNS = torch.arange(HEIGHT * WIDTH) // WIDTH, torch.arange(HEIGHT * WIDTH) % WIDTH
CROSS = (ROWS[:, None] == ROWS) | (COLUMNS[:, None] == COLUMNS)


def test_criss_cross_equals_dense_attention_masked_to_the_cross():
    layer, maps = CrissCrossAttention(16), 3 * torch.randn(2, 16, HEIGHT, WIDTH)
    cells = maps.flatten(2).mT
    affinity = (layer.query(cells) @ layer.key(cells).mT).masked_fill(~CROSS, -float("inf"))
    expected = affinity.softmax(2) @ layer.value(cells) + cells
    torch.testing.assert_close(layer(maps, EVERYWHERE).flatten(2).mT, expected)


def test_one_pass_reaches_only_the_cross_and_two_reach_every_cell():
    layer, maps = CrissCrossAttention(16), torch.randn(2, 16, HEIGHT, WIDTH).requires_grad_()

    def reached(result):
        (gradient,) = torch.autograd.grad(result[0, :, 1, 2].sum(), maps, retain_graph=True)
        return gradient[0].any(0).flatten()

    once = layer(maps, EVERYWHERE)
    assert reached(once).equal(CROSS[1 * WIDTH + 2])
    assert reached(layer(once, EVERYWHERE)).all()


def test_padding_enters_neither_the_attention_nor_the_pooled_branch():
    padded, inside = torch.randn(2, 16, HEIGHT, WIDTH), EVERYWHERE.clone()
    inside[0, :, 3:] = inside[0, :, :, 2:] = False
    for layer in (CrissCrossAttention(16), DilatedContext(16, 8, [2, 4])):
        alone = layer(padded[:1, :, :3, :2], inside[:1, :, :3, :2])
        found = layer(padded, inside)
        torch.testing.assert_close(found[:1, :, :3, :2], alone)
        assert not found.masked_fill(inside, 0).any()


def test_each_branch_reads_its_own_dilation_and_the_last_reads_the_average():
    layer, maps = DilatedContext(3, 8, [2, 4, 6]), torch.randn(1, 3, 13, 13).requires_grad_()
    branches = layer(maps, torch.ones(1, 1, 13, 13, dtype=torch.bool)).split(8, dim=1)
    for branch, rows in zip(branches, [[6], [4, 6, 8], [2, 6, 10], [0, 6, 12]], strict=False):
        (gradient,) = torch.autograd.grad(branch[0, :, 6, 6].sum(), maps, retain_graph=True)
        assert gradient[0].any(0).nonzero().tolist() == [[y, x] for y in rows for x in rows]
    average = layer.pooled.norm(layer.pooled.conv(F.adaptive_avg_pool2d(maps, 1))).relu()
    torch.testing.assert_close(branches[4], average.expand(1, 8, 13, 13))
