"""The rivals' models, by the name of their method."""

from coherence.rivals.b_tsort import BTSort
from coherence.rivals.berson import Berson
from coherence.rivals.bert4so import Bert4So
from coherence.rivals.ranktxnet import RankTxNet
from coherence.rivals.re_bart import ReBart
from coherence.rivals.rival import Rival

RIVALS: dict[str, type[Rival]] = {
    "b-tsort": BTSort,
    "ranktxnet": RankTxNet,
    "bert4so": Bert4So,
    "berson": Berson,
    "re-bart": ReBart,
}
