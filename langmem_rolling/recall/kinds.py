"""Kinds of thing: a question asks for an instrument, and its answer says only "oboe"."""

KINDS = {
    "instrument 乐器": """
        piano guitar violin viola cello drums flute oboe clarinet saxophone trumpet trombone harp
        ukulele banjo accordion harmonica bassoon 钢琴 吉他 提琴 古筝 二胡 琵琶 笛 鼓""",
    "sport exercise workout 运动": """
        football soccer basketball baseball volleyball tennis badminton squash golf hockey rugby
        cricket boxing kickboxing karate judo taekwondo swimming cycling jogging marathon skiing
        snowboarding surfing skating climbing hiking yoga pilates gym
        足球 篮球 排球 网球 羽毛 乒乓 游泳 跑步 滑雪 瑜伽 健身 爬山""",
    "pet animal 宠物 动物": """
        dog puppy pup cat kitten rabbit hamster parrot turtle tortoise snake lizard horse goldfish
        ferret 猫 狗 犬 兔 龟 仓鼠 鹦鹉""",
    "hobby pastime activity 爱好 兴趣": """
        painting drawing pottery knitting sewing gardening baking cooking photography hiking
        camping fishing dancing singing chess gaming yoga surfing skiing climbing swimming
        画画 绘画 摄影 钓鱼 唱歌 跳舞 书法 下棋 烘焙 露营""",
    "job profession occupation career work 职业": """
        job teacher nurse doctor engineer developer programmer designer lawyer accountant manager
        chef scientist researcher professor writer journalist architect mechanic electrician
        plumber pilot farmer pharmacist analyst consultant therapist
        老师 教师 护士 医生 程师 律师 会计 经理 厨师 教授 记者 警察""",
    "family 家人": """
        mother father parents sister brother son daughter wife husband aunt uncle cousin niece
        nephew grandmother grandfather grandma grandpa 妈 爸 姐 妹 哥 弟 儿子 女儿""",
    "food dish meal cuisine 食物": """
        pizza pasta lasagna risotto sushi ramen noodles dumplings curry soup stew salad sandwich
        burger tacos steak chicken pork beef salmon seafood tofu rice bread cheese
        火锅 饺子 面条 拉面 寿司 披萨 牛排""",
    "birthday 生日": "born birth 出生",
    "dessert": "cake pie cookies brownies pudding tart cupcakes muffins chocolate cheesecake",
    "fruit 水果": """
        apple banana mango peach pear grapes kiwi melon pineapple strawberry cherry
        苹果 香蕉 芒果 葡萄 西瓜 草莓""",
    "drink beverage 饮料": "coffee tea latte espresso juice beer wine whisky cocktail 咖啡 茶 酒",
    "color 颜色": """
        red orange yellow green blue purple pink brown black white grey gray turquoise teal beige
        红色 橙色 黄色 绿色 蓝色 紫色 黑色 白色 灰色""",
    "car vehicle": """
        toyota honda ford tesla bmw audi mercedes volkswagen volvo skoda nissan mazda subaru
        hyundai kia peugeot renault fiat chevrolet jeep porsche ferrari truck suv""",
    "language 语言": """
        english spanish french german italian portuguese dutch swedish polish hungarian greek
        russian turkish arabic hebrew hindi mandarin cantonese chinese japanese korean
        英语 英文 日语 日文 法语 德语 韩语 中文""",
    "country abroad 国家": """
        america usa canada mexico brazil argentina chile peru colombia england britain uk scotland
        ireland france spain portugal italy germany netherlands switzerland austria sweden norway
        denmark finland iceland poland greece turkey russia egypt morocco kenya nigeria india china
        taiwan japan korea thailand vietnam indonesia philippines australia zealand
        美国 英国 法国 德国 日本 韩国 泰国 中国""",
    "city 城市": """
        london paris rome berlin madrid barcelona lisbon amsterdam vienna prague dublin istanbul
        moscow dubai cairo delhi mumbai bangkok singapore beijing shanghai taipei tokyo kyoto osaka
        seoul sydney melbourne toronto vancouver york nyc boston chicago seattle miami francisco
        angeles vegas 北京 上海 广州 深圳 杭州 成都 香港 台北 高雄 东京""",
    "health illness ailment 健康": """
        asthma diabetes cancer flu fever migraine arthritis insomnia allergy allergic injury
        surgery infection sick 哮喘 感冒 发烧 失眠 过敏 血压 手术""",
}
"""The names of each kind, and its commonest members. A Chinese one has one or two characters."""
