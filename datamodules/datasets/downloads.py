"""Where the data sets come from."""

from dataclasses import dataclass

OXFORD = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
CAPTIONS = (
    "Reed et al.'s captions are on Google Drive, under the id {id}. Download that archive in a browser, and add it "
    "with --archive, or unpack its text_c10 folder into {folder}."
)


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class DataSet:
    """`by_hand` says how to get what no link gives, and `then` matches a file that shows it has been got."""

    downloads: tuple[Download, ...] = ()
    by_hand: str = ""
    then: str = ""


DATA_SETS = {
    "cub": DataSet(
        (
            Download(
                "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
                "sha256:0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
            ),
        ),
        CAPTIONS.replace("{id}", "0B0ywwgffWnLLZW9uVHNjb2JmNlE"),
        "text_c10",
    ),
    "flowers": DataSet(
        (
            Download(OXFORD + "102flowers.tgz", "md5:52808999861908f626f3c1f4e79d11fa"),
            Download(OXFORD + "imagelabels.mat", "md5:e0620be6f572b9609742df49c70aed4d"),
            Download(OXFORD + "setid.mat", "md5:a5357ecc9cb78c4bef273ce3793fc85c"),
        ),
        CAPTIONS.replace("{id}", "0B0ywwgffWnLLZHluQm5SRkdWTDQ"),
        "text_c10",
    ),
    "ucf101": DataSet((Download("https://www.crcv.ucf.edu/data/UCF101/UCF101.rar"),)),
    "hmdb51": DataSet(
        by_hand="HMDB51's official links are reported dead. Get hmdb51_org.rar from the Serre lab at Brown University "
        "or a copy of it, and add it with --archive. Its class folders go into {folder}.",
        then="*.avi",
    ),
    "olympic": DataSet(
        by_hand="Get Olympic Sports' archives from http://vision.stanford.edu/Datasets/OlympicSports/ and add each "
        "with --archive, or put one folder of .seq files a class into {folder}.",
        then="*.seq",
    ),
}
