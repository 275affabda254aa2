"""Train a sequence tagger with DORO, on padded batches, in mixed precision, with accumulation.

A tenth of the training sequences have wrong tags. A micro-batch of 8 sequences is too small to drop
a tenth of it, so each step first computes all its losses without gradients. The gradient of their
risk is one weight for each sequence, and the micro-batches then accumulate the weighted losses.
That equals the gradient of `CVaRLoss` on the whole batch. Needs torch.
"""

import torch
from torch import nn

from robustfast.torch import CVaRLoss, cvar

ALPHA, EPS = 0.5, 0.15
BATCH_SIZE, MICRO_BATCH_SIZE, STEP_COUNT = 64, 8, 100
MAX_LENGTH, FEATURE_COUNT, TAG_COUNT, PADDING = 12, 6, 3, -100

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
true_coefficients = torch.randn(FEATURE_COUNT, TAG_COUNT)
token_loss = nn.CrossEntropyLoss(ignore_index=PADDING, reduction="none")


def make_batch(size, outlier_fraction):
    """Return features of shape (size, length, features), and tags that end in padding."""
    features = torch.randn(size, MAX_LENGTH, FEATURE_COUNT)
    tags = (features @ true_coefficients).argmax(-1)
    tags[torch.rand(size) < outlier_fraction] += 1
    is_padding = torch.arange(MAX_LENGTH) >= torch.randint(4, MAX_LENGTH + 1, (size, 1))
    return features.to(device), (tags % TAG_COUNT).masked_fill(is_padding, PADDING).to(device)


def compute_logits(model, features):
    with torch.autocast(device, torch.bfloat16):
        return model(features).float().transpose(1, 2)  # The tags go in dimension 1.


def accumulate_gradients(model, features, tags, alpha, eps):
    def compute_sequence_losses(rows):
        return token_loss(compute_logits(model, features[rows]), tags[rows]).sum(1) / lengths[rows]

    lengths = (tags != PADDING).sum(1)
    micro_batches = torch.arange(len(tags)).split(MICRO_BATCH_SIZE)
    with torch.no_grad():
        losses = torch.cat([compute_sequence_losses(rows) for rows in micro_batches])
    risk = cvar(losses.requires_grad_(), alpha, eps, sample_weight=lengths)
    (weights,) = torch.autograd.grad(risk, losses)
    for rows in micro_batches:
        compute_sequence_losses(rows).backward(weights[rows])


def compute_batch_gradients(model, features, tags, alpha, eps):
    """This is all it takes if the batch fits in memory."""
    CVaRLoss(token_loss, alpha, eps)(compute_logits(model, features), tags).backward()


def train_tagger(compute_gradients, alpha, eps):
    """Return the accuracy on clean test sequences."""
    torch.manual_seed(1)
    model = nn.Linear(FEATURE_COUNT, TAG_COUNT).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        compute_gradients(model, *make_batch(BATCH_SIZE, outlier_fraction=0.1), alpha, eps)
        optimizer.step()
    features, tags = make_batch(2000, outlier_fraction=0)
    return (
        (compute_logits(model, features).argmax(1) == tags)[tags != PADDING].float().mean().item()
    )


accuracies = {
    "Mean loss": train_tagger(accumulate_gradients, 1.0, 0.0),
    "CVaR": train_tagger(accumulate_gradients, ALPHA, 0.0),
    "CVaR-DORO": train_tagger(accumulate_gradients, ALPHA, EPS),
    "CVaR-DORO, one batch": train_tagger(compute_batch_gradients, ALPHA, EPS),
}
for name, accuracy in accuracies.items():
    print(f"{name:22}{accuracy:6.1%}")
