"""The networks of the two papers, with input and output sizes taken from the data."""

from torch import Tensor, nn

from workloads.models import ImageNetwork, dense, for_relu, time_first
from workloads.shapes import Shape, image_sizes, kind, sequence_sizes


def paper_submodel(paper: str, modality: str, shape: Shape, classes: int) -> nn.Module | None:
    """Return None where the paper has no network for such samples."""
    if paper == "jcsba-paper":
        if kind(shape) == "image":
            return _jcsba_cnn(shape, classes)
        return JcsbaLstm(shape, classes, 60 if modality.lower() == "text" else 50)
    if paper == "greedy-paper" and kind(shape) == "image" and min(image_sizes(shape)[1:]) >= 16:
        return _greedy_cnn(shape, classes)
    return None


class JcsbaLstm(nn.Module):
    """Two LSTM layers with dropout 0.1, a hidden layer of their width, and the output layer.

    The paper does not say which step's output is used. We take the mean over time, since the last
    step of a padded clip holds only padding. A vector is a sequence of one step.
    """

    def __init__(self, shape: Shape, classes: int, width: int) -> None:
        super().__init__()
        self.shape = shape
        channels = sequence_sizes(shape)[1]
        self.lstm = nn.LSTM(channels, width, num_layers=2, dropout=0.1, batch_first=True)
        self.head = dense(width, width, classes)

    def forward(self, batch: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(time_first(batch, self.shape))[0].mean(1))
        return logits


def _jcsba_cnn(shape: Shape, classes: int) -> nn.Module:
    """Three times 16 kernels of 5 × 5 and 5 × 5 pooling with stride 3; layers of 64 and 32.

    The paper gives no padding. We pad both operations, so that images of any size pass.
    """
    layers: list[nn.Module] = []
    for inputs in (image_sizes(shape)[0], 16, 16):
        layers += [for_relu(nn.Conv2d(inputs, 16, 5, padding=2)), nn.MaxPool2d(5, 3, 2), nn.ReLU()]
    return ImageNetwork(shape, layers, (64, 32, classes))


def _greedy_cnn(shape: Shape, classes: int) -> nn.Module:
    """Two 5 × 5 convolutions with 2 × 2 pooling, and 500 units. The filter counts are LeNet's."""
    layers: list[nn.Module] = []
    for inputs, filters in ((image_sizes(shape)[0], 20), (20, 50)):
        layers += [for_relu(nn.Conv2d(inputs, filters, 5)), nn.MaxPool2d(2), nn.ReLU()]
    return ImageNetwork(shape, layers, (500, classes))
