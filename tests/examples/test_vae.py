import json

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn import functional as F


class TorchVae(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.mean, self.log_var = nn.Linear(64, 128), nn.Linear(128, 2), nn.Linear(128, 2)
        self.decoder, self.digit = nn.Sequential(nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 64)), nn.Linear(2, 10)

    def loss(self, x, y):
        hidden = self.hidden(x).relu()
        mean, log_var = self.mean(hidden), self.log_var(hidden)
        code = torch.distributions.Normal(mean, (log_var / 2).exp(), validate_args=False)
        divergence = torch.distributions.kl_divergence(code, torch.distributions.Normal(0.0, 1.0)).sum()
        surprise = F.binary_cross_entropy_with_logits(self.decoder(code.rsample()), x, reduction="sum")
        return (surprise + 0.25 * divergence) / len(x) + 3 * F.cross_entropy(self.digit(mean), y)


def loss_in_pytorch():
    data = load_digits()
    parts = train_test_split((data.data / 16).astype("float32"), data.target, random_state=0)
    x, x_test, y, y_test = map(torch.tensor, parts)
    torch.manual_seed(0)
    model = TorchVae()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    for _ in range(60):
        for rows in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            model.loss(x[rows], y[rows]).backward()
            optimizer.step()
    return model.loss(x_test, y_test).item()


def test_the_vae_matches_pytorch_and_beats_principal_components(execute):
    last = "import json; print(json.dumps([result, baseline], default=float))"

    outputs = execute("09_own_layers_vae.ipynb", last)

    result, baseline = json.loads(outputs["last"][0].text)
    assert abs(result["loss"] / loss_in_pytorch() - 1) < 0.03
    assert result["redrawn_pixel_error"] < baseline["redrawn_pixel_error"]
    assert result["digit_accuracy"] > max(baseline["digit_accuracy"], 0.8)
    assert "image/png" in outputs["show"][-1].data
