"""Word lists: what says nothing of a subject, and English forms that no stemmer joins."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


STOP_WORDS = _words("""
    a about above after again against all also am an and any anything are aren as at be because
    been before being below between both but by can cannot could couldn d did didn do does doesn
    doing don done down during each either else ever few for from further had hadn has hasn have
    haven having he her here hers herself him himself his how i if im in into is isn it its itself
    just ll m many me might more most much must my myself no nor not now of off on once only onto
    or other our ours ourselves out over own re really s same shall she should shouldn so some
    something such t than that the their theirs them themselves then there these they this those
    through to too under until up upon us ve very was wasn we were weren what when where whether
    which while who whom whose why will with would wouldn yet you your yours yourself yourselves
""")

STOP_CHARACTERS = frozenset("的了是我你您他她它们吗呢吧啊呀嘛哦啦着和与或也就都这那哪啥么什谁个在")
"""Chinese function words. They still count in a pair with another character, as in 上个."""

STOP_PAIRS = _words("""
    です ます した でし まし ませ せん から まで ので のは には では とは って った てい いる
    いま すか たか こと これ それ あれ この その あの どこ どの なん いつ だれ ある あり りま
    する して しま 습니 니다 입니 에서 어요 세요 해요 예요 에요 나요 까요 는데 으로 내가 나는
    저는 제가 무엇 뭐야
""")
"""Japanese and Korean endings, particles and pronouns."""

ASKING = """
    tell say mention talk discuss remember recall remind know kind type sort thing please earlier
    ago ask chat happen 记得 告诉 说过 提到 知道 请问 想问 来着 之前 一下 怎样 多少 聊过 讨论
"""
"""Words with which a question asks. They seldom tell what it is about."""

SMALL_TALK = """
    hi hello hey hiya yo howdy morning afternoon evening night good great nice cool fine awesome
    perfect wonderful excellent amazing ok okay k alright right sure yes yeah yep yup nope nah
    thanks thx ty cheers appreciate welcome bye goodbye see later soon take care lol haha hahaha
    hmm oh ah wow oops sorry please get sounds makes sense understood go ahead continue well lot
    today day helpful worries problem indeed exactly totally absolutely definitely brilliant
    你好 您好 大家好 嗨 哈喽 早上好 早安 下午好 晚上好 晚安 谢谢 多谢 感谢 非常 好的 可以 行 嗯
    哈 呵 再见 拜拜 明白 知道了 收到 没问题 没事 不客气 对的 太好了 太棒了 不错 继续 辛苦了 很好
    早啊 早呀 午安 帮忙 好久不见 麻烦了 厉害 真棒
    こんにちは こんばんは おはよう ありがとう ございます ございました おやすみ はい いいえ
    了解です さようなら 안녕하세요 안녕 감사합니다 고마워요 고마워 네 아니요 알겠습니다
    わかりました 分かりました よろしく お願いします お元気ですか どうも お疲れ様
    なるほど そうですね 고맙습니다 반갑습니다 알겠어요 좋아요 수고하셨습니다
    hola gracias adios bonjour merci salut hallo danke ciao grazie obrigado obrigada привет спасибо
"""
"""A message with no other words than these and the pleasantries is small talk."""

PLEASANTRIES = (
    *("to meet you", "that works", "will do", "never mind", "long time no see"),
    *("nice weather", "lovely weather", "今天天气", "很高兴认识你", "最近怎么样", "帮助"),
    *("your help", "talk to you", "you're the best", "kind of you"),
    *("いい天気ですね", "좋은 아침이에요", "좋은 아침"),
)

_IRREGULAR = """
    become became, begin began begun, break broke broken, bring brought, build built, buy bought,
    catch caught, child children, choose chose chosen, come came, draw drew drawn,
    drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen, feed fed, feel felt,
    fight fought, find found, fly flew flown, foot feet, forget forgot forgotten, get got gotten,
    give gave given, go went gone goes, grow grew grown, hear heard, hide hid hidden, hold held,
    keep kept, know knew known, lead led, lend lent, lose lost, make made, man men, mean meant,
    meet met, mouse mice, pay paid, ride rode ridden, run ran, say said, see saw seen, sell sold,
    send sent, shoot shot, sing sang sung, sit sat, sleep slept, speak spoke spoken, spend spent,
    stand stood, steal stole stolen, swim swam swum, take took taken, teach taught, tell told,
    think thought, throw threw thrown, tooth teeth, understand understood, wake woke woken,
    wear wore worn, wife wives, win won, woman women, write wrote written,
    mother mom mum, father dad, child kid kids, favorite favourite fave fav, color colour,
    photo pic pics picture pictures, allergy allergic
"""
BASE_FORMS = {
    form: base for base, *forms in map(str.split, _IRREGULAR.split(",")) for form in forms
}
