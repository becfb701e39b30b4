"""Words that turn up in talk of any subject, which a small archive can't know to be common."""

import re
from functools import cache

from langmem_rolling.recall.terms import fold, is_unspaced, terms
from langmem_rolling.recall.words import STOP_CHARACTERS

_SPACED = """
    able actually add almost already always another answer around away back bad become begin best
    better big bit bring call change check come create current day describe difference different
    early easy end enough even every everything example explain fact far fast feel find fine first
    five follow four full get give go good great half hard help high hour idea important keep large
    last late least leave less let life like line list little long look lot love low main make may
    maybe mean minute month move name near need never new next nice night number often old one
    open part people per person place point possible pretty problem put question quick quite real
    reason right run second see seem sense set several short show side simple since small someone
    soon start still stop sure take think three time today top try turn two use usually want way
    week well whole within without word work world write wrong year yes 1 2 3 4 5 10
"""
_PAIRS = """
    世界 时候 时间 问题 东西 事情 地方 方法 办法 如何 怎么 为什 因为 所以 但是 如果 可以 可能 应该
    需要 能够 已经 现在 今天 非常 比较 特别 觉得 认为 知道 关于 对于 开始 进行 使用 帮忙 帮助 解释
    介绍 说明 名字 意思 区别 重要 主要 简单 自己 大家 还有 然后 喜欢 出来 起来 多少 多大 多久 第一
    名前 时间 方法 说明 自分 今日 本当 意味
    설명 세계 시간 이름 방법 오늘 정말 사람 생각 어디 어떻 떻게 무슨 가장 주세 좋은 좋아
"""
# The commonest characters, each a part of many words.
_CHARACTERS = frozenset(
    "一二三四五六七八九十两几第个只些每各另全半多少大小高低长短新老好坏快慢远近早晚最很太更还又再"
    "才已经曾将正不没无非有要会能可以应该得地之其所而且但因为如果于从到向对把被给让比用由当然此"
    "上下左右前后里外中内间边面方点头年月日天时分期周今明现来去出入进回过起开关发生成作做行动走看"
    "见听说讲问答话语言文字名写读学习想知道觉认识解释意思情感心理事物东西人子家国世界公共同合相"
    "自己本身体手口力气光水山海工业务部门重主次实真确定法式样种类量数度等级别特通常平安产品化性"
    "机器电加变使需求找打放拿带帮请算计程序系统结表示代原题目的利立建设提接收受取美喜欢怎何首条件"
    "私教思言気毎"
)
_GRAMMAR = STOP_CHARACTERS | frozenset("一不有没很最把被给请帮")
# What ends a pair that is no word: Chinese words of place, hiragana, and Korean particles.
_ENDING = re.compile("[上下里\u3041-\u3096은는을를의에요다고어해하있습니]")


def is_everyday(term: str) -> bool:
    """Tell whether two texts may well share a term and still have nothing in common."""
    if not is_unspaced(term):
        return term in _listed()
    if len(term) == 1:
        return term in _CHARACTERS or "\uac00" <= term <= "\ud7a3"
    return term in _listed() or not _GRAMMAR.isdisjoint(term) or bool(_ENDING.search(term[1]))


@cache
def _listed() -> frozenset[str]:
    return frozenset([*terms(_SPACED), *fold(_PAIRS).split()])
