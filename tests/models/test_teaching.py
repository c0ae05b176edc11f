from dataclasses import replace

import pytest
import torch

from driftguide import CleanClassifier, ImageSet, InputError, read_images
from driftguide.training.classifier.teaching import chosen_classes, every_class_found
from tests.helpers import bar_logits

CPU = torch.device("cpu")
# The teacher on a cat, a car and a bird. As with a thousand classes, it is never sure of the first two.
SHARES = torch.tensor([[0.1, 1e-4, 0.8999], [1e-4, 0.2, 0.7999], [1e-3, 1e-6, 0.998999]])
NAMES = ["cat", "car", "bird"]


def pictures(cats, cars, birds):
    kinds = torch.tensor([0] * cats + [1] * cars + [2] * birds)
    return kinds, ImageSet.from_tensor(
        (kinds - 1.0).view(-1, 1, 1, 1).expand(-1, 1, 4, 4), [None] * len(kinds)
    )


def teacher(shares):
    return CleanClassifier(lambda x0: shares.log()[(x0.mean((1, 2, 3)) + 1).round().long()], NAMES)


def test_an_image_of_no_chosen_class_is_not_taught_as_the_nearest_one():
    kinds, images = pictures(4, 4, 12)
    lesson = chosen_classes(images, teacher(SHARES), [0, 1], CPU)
    assert lesson.images.classes == ["cat", "car", "any other"]
    assert lesson.images.labels.tolist() == kinds.tolist()
    # Bayes' rule under an even prior: p(image | class), normalised over the classes.
    likelihoods = SHARES[kinds] / SHARES[kinds].sum(0)
    taught = lesson.teacher(images.images(range(len(images)))).softmax(1)
    torch.testing.assert_close(taught, likelihoods / likelihoods.sum(1, keepdim=True))


def test_a_chosen_class_that_hardly_occurs_is_refused():
    with pytest.raises(InputError, match=r"fewer than 3 images of: car\."):
        chosen_classes(pictures(4, 2, 12)[1], teacher(SHARES), [0, 1], CPU)


def test_without_a_choice_rare_classes_are_left_out():
    sure = teacher(torch.eye(3) * 0.97 + 0.01)
    images = pictures(3, 1, 3)[1]
    lesson = every_class_found(images, sure, CPU)
    assert lesson.images.class_names == ["cat"] * 3 + [None] + ["bird"] * 3
    assert lesson.teacher(images.images([0, 6])).argmax(1).tolist() == [0, 1]
    with pytest.raises(InputError, match="fewer than 3 images"):
        every_class_found(pictures(3, 1, 1)[1], sure, CPU)


def test_a_lone_logit_teaches_its_sigmoid():
    kinds, images = pictures(4, 0, 4)
    chances = torch.tensor([0.9, 0.5, 1e-30])
    lone = CleanClassifier(lambda x0: chances.logit()[(x0.mean((1, 2, 3)) + 1).round().long()], ["cat"])
    lesson = every_class_found(images, lone, CPU)
    assert lesson.images.class_names == ["cat"] * 4 + ["any other"] * 4
    expected = torch.stack([chances, 1 - chances], 1)[kinds].log()
    torch.testing.assert_close(lesson.teacher(images.images(range(8))), expected)


def test_a_chosen_label_is_not_hidden_by_another_that_is_also_present():
    chances = torch.tensor([[0.9, 0.1, 0.999], [0.1, 0.9, 0.01], [0.1, 0.1, 0.01]])
    tagger = replace(teacher(chances / (1 - chances)), multi_label=True)
    lesson = chosen_classes(pictures(4, 4, 4)[1], tagger, [0], CPU)
    assert lesson.images.class_names == ["cat"] * 4 + ["any other"] * 8
    shares = tagger.pooled(chances.logit(), [0, 1]).exp()
    torch.testing.assert_close(shares[0], torch.tensor([0.91 * 0.9, 0.91 * 0.1, 0.1 * 0.9]))


@pytest.mark.parametrize(("rest", "believed"), [(-9.0, True), (9.0, False)])
def test_classes_that_the_teacher_hardly_finds_have_no_real_images(bars, rest, believed):
    def network(x0):
        return torch.cat([bar_logits(x0), torch.full((len(x0), 1), rest)], 1)

    found = chosen_classes(read_images(bars), CleanClassifier(network, ["across", "down", "other"]), [0], CPU)
    assert found.believed == believed
    assert found.clearest.class_counts["across"] == 10
