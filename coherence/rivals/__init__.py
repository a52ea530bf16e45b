"""The methods that the paper compares itself with, each written from its published description."""

from coherence.rivals.listwise import Bert4So, RankTxNet
from coherence.rivals.pairwise import Berson, BTSort
from coherence.rivals.re_bart import ReBart
from coherence.rivals.rival import Rival

RIVALS: dict[str, type[Rival]] = {rival.method: rival for rival in (BTSort, RankTxNet, Bert4So, Berson, ReBart)}
