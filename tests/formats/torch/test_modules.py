"""Modules as people write them: outputs at other sizes, gradients, and buffers after a pass in training."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.formats.torch.comparing import Wired, assert_imports, ids, normal


def lenet():
    def forward(self, x):
        x = F.relu(F.max_pool2d(self.conv(x), 2), inplace=True).view(-1, 36)
        return F.log_softmax(self.fc(x), dim=1)

    return Wired(forward, conv=nn.Conv2d(1, 4, 3), fc=nn.Linear(36, 5)), normal(1, 1, 8, 8), normal(3, 1, 8, 8)


def residual():
    def forward(self, x):
        x = self.stem(x)
        y = self.bn(self.conv(self.relu(x * 2)))
        y += x
        return self.head(self.relu(y).mean((2, 3)))

    stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4, momentum=0.3), nn.PReLU(4), nn.MaxPool2d(3, 2, 1))
    parts = {"conv": nn.Conv2d(4, 4, 3, padding="same", groups=2), "bn": nn.BatchNorm2d(4, affine=False)}
    module = Wired(forward, stem=stem, relu=nn.ReLU(inplace=True), head=nn.Linear(4, 2), **parts)
    return module, normal(2, 3, 16, 16), normal(1, 3, 9, 9), normal(3, 3, 21, 14)


def unet():
    def forward(self, x):
        skip = self.down(x)
        y = self.up(self.middle(F.max_pool2d(skip, 2)))
        rows, columns = skip.size(2) - y.size(2), skip.size(3) - y.size(3)
        y = F.pad(y, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.last(torch.cat([skip, y], 1))

    down = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.SiLU())
    middle = nn.Sequential(
        nn.Conv2d(4, 6, 3, padding=1), nn.InstanceNorm2d(6, affine=True, track_running_stats=True), nn.LeakyReLU(0.1)
    )
    module = Wired(forward, down=down, middle=middle, up=nn.ConvTranspose2d(6, 4, 2, 2), last=nn.Conv2d(8, 2, 1))
    return module, normal(2, 1, 8, 8), normal(3, 1, 11, 13)


def text_cnn():
    def forward(self, x):
        x = self.embedding(x).transpose(1, 2)
        maps = [conv(x).relu() for conv in self.convs]
        return self.fc(torch.cat([F.max_pool1d(y, y.size(2)).view(len(y), -1) for y in maps], 1))

    convs = nn.ModuleList(nn.Conv1d(4, 3, size) for size in (2, 3))
    module = Wired(forward, embedding=nn.Embedding(20, 4, padding_idx=1), convs=convs, fc=nn.Linear(6, 2))
    return module, ids(2, 7), ids(3, 12)


def volumes():
    layers = (
        nn.Conv3d(1, 2, 2),
        nn.BatchNorm3d(2),
        nn.AvgPool3d(2),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(2, 2),
    )
    return nn.Sequential(*layers), normal(2, 1, 4, 5, 6), normal(3, 1, 6, 5, 4)


def stacked_lstm():
    def forward(self, x):
        y, (hidden, memory) = self.lstm(x)
        return y[:, -1], torch.cat([hidden[-2], hidden[-1]], 1), memory.transpose(0, 1)

    module = Wired(forward, lstm=nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True))
    return module, normal(2, 5, 3), normal(1, 1, 3), normal(3, 9, 3)


def other_cells():
    def forward(self, x):
        first = torch.zeros(1, x.size(0), 4).to(x.device)
        y, last = self.gru(x.transpose(0, 1), first)
        y, _ = self.rnn(y, last)
        return self.projected(y)[0].transpose(0, 1)

    cells = {
        "gru": nn.GRU(3, 4),
        "rnn": nn.RNN(4, 4, nonlinearity="relu", bias=False),
        "projected": nn.LSTM(4, 5, proj_size=2),
    }
    return Wired(forward, **cells), normal(2, 5, 3), normal(3, 9, 3)


def python_loop():
    def forward(self, x):
        hidden, state = x.new_zeros(len(x), 4), None
        for step in x.unbind(1):
            hidden = self.gru(step, hidden)
            state = self.lstm(hidden, state)
        return state[0]

    return Wired(forward, gru=nn.GRUCell(3, 4), lstm=nn.LSTMCell(4, 2)), normal(2, 3, 3), normal(5, 3, 3)


def encoder():
    def forward(self, tokens):
        x = self.embedding(tokens) * math.sqrt(8) + self.places[:, : tokens.size(1)]
        return self.encoder(x, src_key_padding_mask=tokens == 0)

    blocks = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 2, enable_nested_tensor=False
    )
    module = Wired(forward, embedding=nn.Embedding(20, 8), encoder=blocks, places=nn.Buffer(normal(1, 30, 8)))
    return module, ids(2, 6) + 0, ids(1, 1) * 0 + 1, ids(3, 11, limit=4)


def translator():
    def forward(self, source, target):
        later = nn.Transformer.generate_square_subsequent_mask(target.size(1))
        y = self.transformer(source, target, tgt_mask=later)
        return self.attention(y, source, source)

    transformer = nn.Transformer(8, 2, 1, 1, 16, 0.0, "gelu", batch_first=True)
    module = Wired(forward, transformer=transformer, attention=nn.MultiheadAttention(8, 2, batch_first=True))
    return module, (normal(2, 5, 8), normal(2, 5, 8, seed=1)), (normal(3, 7, 8), normal(3, 4, 8))


def tied_language_model():
    def forward(self, tokens):
        x, steps = self.norm(self.embedding(tokens)), tokens.shape[1]
        q, k, v = (each.view(-1, steps, 2, 4).transpose(1, 2) for each in self.qkv(x).split(8, 2))
        scores = (q @ k.mT / math.sqrt(k.size(-1))).masked_fill(self.mask[:steps, :steps] == 0, -math.inf)
        return self.head((scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(x.shape))

    parts = {"embedding": nn.Embedding(20, 8), "norm": nn.RMSNorm(8), "qkv": nn.Linear(8, 24), "head": nn.Linear(8, 20)}
    module = Wired(forward, mask=nn.Buffer(torch.ones(16, 16).tril()), **parts)
    module.head.weight = module.embedding.weight
    return module, ids(2, 16), ids(3, 5)


def siamese():
    tower = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
    module = Wired(lambda self, a, b: (self.tower(a) - self.tower(b)).abs().sum(1), tower=tower)
    return (
        module,
        (normal(2, 3), normal(2, 3, seed=1)),
        (normal(1, 3), normal(1, 3, seed=1)),
        (normal(5, 3), normal(5, 3, seed=1)),
    )


def reparametrized():
    norms = nn.utils.parametrizations
    module = nn.Sequential(norms.weight_norm(nn.Linear(3, 4)), nn.ELU(), norms.spectral_norm(nn.Linear(4, 2)))
    return module.append(nn.utils.spectral_norm(nn.Linear(2, 3))), normal(2, 3), normal(5, 3)


def moving_average():
    def forward(self, x):
        if self.training:
            self.mean.mul_(0.9).add_(x.detach().mean(0), alpha=0.1)
            self.steps += 1
        return self.fc(x - self.mean)

    buffers = {"mean": nn.Buffer(torch.zeros(3)), "steps": nn.Buffer(torch.tensor(0))}
    return Wired(forward, fc=nn.Linear(3, 2), **buffers), normal(2, 3), normal(5, 3)


def assigned_buffers():
    def forward(self, x):
        y = self.fc(x) * self.newer.clone()
        if self.training:
            self.older, self.newer = self.newer, y.detach().mean(0)
            self.mean.data = 0.9 * self.mean + 0.1 * y.detach().mean(0)
        return y - self.mean + self.older

    buffers = {name: nn.Buffer(normal(2, seed=seed)) for seed, name in enumerate(("older", "newer", "mean"))}
    return Wired(forward, fc=nn.Linear(3, 2), **buffers), normal(2, 3), normal(5, 3)


def rounded_through_data():
    def forward(self, x):
        y = self.first(x)
        if self.training:
            y.data = y.data.sign()
        return self.second(y)

    return Wired(forward, first=nn.Linear(3, 4), second=nn.Linear(4, 2)), normal(2, 3), normal(5, 3)


def backbone_in_inference_mode():
    backbone = Wired(torch.inference_mode()(lambda self, x: self.fc(x).relu_()), fc=nn.Linear(3, 4))
    module = Wired(lambda self, x: self.head(self.backbone(x).clone()), backbone=backbone, head=nn.Linear(4, 2))
    return module, normal(2, 3), normal(5, 3)


def checkpointed():
    def forward(self, x):
        return checkpoint(self.second, self.first(x), use_reentrant=self.training)

    return Wired(forward, first=nn.Linear(3, 4), second=nn.Linear(4, 2)), normal(2, 3), normal(5, 3)


def computed_first_state():
    def forward(self, x):
        return self.gru(x, self.fc(x[:, 0]).expand(2, -1, -1))[0]

    gru = nn.GRU(3, 2, bidirectional=True, batch_first=True)
    return Wired(forward, fc=nn.Linear(3, 2), gru=gru), normal(4, 5, 3), normal(3, 6, 3)


def norm_with_a_computed_scale():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    nn.utils.parametrize.register_parametrization(module[1], "weight", nn.Softplus())
    return module, normal(2, 3), normal(5, 3)


def partly_frozen():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.LayerNorm(4))
    for parameter in (*module[:2].parameters(), module[2].weight):
        parameter.requires_grad = False
    return module, normal(2, 3), normal(5, 3)


def recommender():
    tables = {"users": nn.Embedding(20, 3), "items": nn.Embedding(20, 3)}
    module = Wired(lambda self, user, item: (self.users(user) * self.items(item)).sum(1).squeeze(), **tables)
    return module, (ids(1), ids(1)), (ids(5), ids(5, seed=1))


def other_path_in_training():
    def forward(self, x):
        y = self.second(self.first(x) * 2) if self.training else self.second(self.first(x)).softmax(1)
        return y + 1

    return Wired(forward, first=nn.Linear(3, 4), second=nn.Linear(4, 2)), normal(2, 3), normal(5, 3)


CASES = [
    lenet,
    residual,
    unet,
    text_cnn,
    volumes,
    stacked_lstm,
    other_cells,
    python_loop,
    encoder,
    translator,
    tied_language_model,
    siamese,
    reparametrized,
    moving_average,
    assigned_buffers,
    rounded_through_data,
    backbone_in_inference_mode,
    checkpointed,
    computed_first_state,
    norm_with_a_computed_scale,
    partly_frozen,
    recommender,
    other_path_in_training,
]


@pytest.mark.parametrize("case", CASES)
def test_a_module_computes_and_learns_as_in_pytorch(case):
    torch.manual_seed(0)
    module, *examples = case()

    model = assert_imports(module, *examples)

    theirs, ours = module.state_dict(), model.state_dict()
    assert ours.keys() == theirs.keys()
    assert all(ours[name].dtype == x.dtype and torch.equal(ours[name], x) for name, x in theirs.items())
