"""The published forms of CIFAR-10 and CIFAR-100: their files, checksums and addresses."""

# ruff: noqa: E501 (checksums)

from dataclasses import dataclass

from wdro_bench.records import DataRecord


@dataclass(frozen=True)
class Release:
    """An official release: an archive that holds one folder."""

    archive: str
    archive_md5: str
    folder: str
    files: dict[str, str]
    """SHA-256 by name: the training files in order, then the test file."""


@dataclass(frozen=True)
class Mirror:
    """Hugging Face's copy."""

    repository: str
    revision: str
    folder: str
    files: dict[str, str]


@dataclass(frozen=True)
class Cifar:
    record: DataRecord
    class_names: tuple[str, ...]
    label: str
    """The labels' column in the parquet files; with an "s", their key in the pickles."""
    label_bytes: int
    """Before each image in the binary release. The last is the class."""
    binary: Release
    python: Release
    mirror: Mirror


OFFICIAL_URL = "https://www.cs.toronto.edu/~kriz"
MIRROR_URL = "https://huggingface.co"
TRAIN_PARQUET = "train-00000-of-00001.parquet"
TEST_PARQUET = "test-00000-of-00001.parquet"

_CLASSES_10 = "airplane automobile bird cat deer dog frog horse ship truck"
_CLASSES_100 = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
    butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch
    crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo
    keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain
    mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain
    plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
    skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
    television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""


def _official(name: str, classes: int, fingerprint: str) -> DataRecord:
    return DataRecord(
        name=name,
        fingerprint=fingerprint,
        official=True,
        classes=classes,
        train_images=50_000,
        test_images=10_000,
    )


CIFAR = {
    "cifar10": Cifar(
        record=_official("cifar10", 10, "aa654a69adc0edc3"),
        class_names=tuple(_CLASSES_10.split()),
        label="label",
        label_bytes=1,
        binary=Release(
            "cifar-10-binary.tar.gz",
            "c32a1d4ab5d03f1284b67883e8d87530",
            "cifar-10-batches-bin",
            {
                "data_batch_1.bin": "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5",
                "data_batch_2.bin": "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed",
                "data_batch_3.bin": "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67",
                "data_batch_4.bin": "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48",
                "data_batch_5.bin": "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add",
                "test_batch.bin": "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
            },
        ),
        python=Release(
            "cifar-10-python.tar.gz",
            "c58f30108f718f92721af3b95e74349a",
            "cifar-10-batches-py",
            {
                "data_batch_1": "54636561a3ce25bd3e19253c6b0d8538147b0ae398331ac4a2d86c6d987368cd",
                "data_batch_2": "766b2cef9fbc745cf056b3152224f7cf77163b330ea9a15f9392beb8b89bc5a8",
                "data_batch_3": "0f00d98ebfb30b3ec0ad19f9756dc2630b89003e10525f5e148445e82aa6a1f9",
                "data_batch_4": "3f7bb240661948b8f4d53e36ec720d8306f5668bd0071dcb4e6c947f78e9682b",
                "data_batch_5": "d91802434d8376bbaeeadf58a737e3a1b12ac839077e931237e0dcd43adcb154",
                "test_batch": "f53d8d457504f7cff4ea9e021afcf0e0ad8e24a91f3fc42091b8adef61157831",
            },
        ),
        mirror=Mirror(
            "uoft-cs/cifar10",
            "0b2714987fa478483af9968de7c934580d0bb9a2",
            "plain_text",
            {
                TRAIN_PARQUET: "8428b53a88a11ac374111006708df51469e315a22ac6d66470afd9c78d2ae883",
                TEST_PARQUET: "841389e6f2d64f28bf17310e430aebac20ec3ba611a3c5e231dc93c645ce84de",
            },
        ),
    ),
    "cifar100": Cifar(
        record=_official("cifar100", 100, "6d8a56e1b296ea82"),
        class_names=tuple(_CLASSES_100.split()),
        label="fine_label",
        label_bytes=2,
        binary=Release(
            "cifar-100-binary.tar.gz",
            "03b5dce01913d631647c71ecec9e9cb8",
            "cifar-100-binary",
            {
                "train.bin": "f31298fc616915fa142368359df1c4ca2ae984d6915ca468b998a5ec6aeebf29",
                "test.bin": "d8b1e6b7b3bee4020055f0699b111f60b1af1e262aeb93a0b659061746f8224a",
            },
        ),
        python=Release(
            "cifar-100-python.tar.gz",
            "eb9058c3a382ffc7106e4002c42a8d85",
            "cifar-100-python",
            {
                "train": "735e79b04f092ca3d2e6d07f368c0a7d70d48c48d28865950cc24454cf45129b",
                "test": "4b67687d9933c4db8f0831104447f15b93774f4f464bd0516f0f0f2ac83b7864",
            },
        ),
        mirror=Mirror(
            "uoft-cs/cifar100",
            "aadb3af77e9048adbea6b47c21a81e47dd092ae5",
            "cifar100",
            {
                TRAIN_PARQUET: "694865d6b990e234804f01268586c41e88bcbbb75e20858432c05ad4081aca23",
                TEST_PARQUET: "98776c529bb146a9c791229df74a5cf076be9b43d82dbbd334b6a7788d73dc68",
            },
        ),
    ),
}
