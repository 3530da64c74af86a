"""The everyday words from which checks are made."""


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.split())


NAMES = _listed("""
    Anna Bruno Clara David Elena Felix Greta Hugo Irene Jonas Karen Lucas Maria Nadia Oscar Paula Rosa Simon
    Tara Victor Wendy Yusuf Zoe Amir
""")
CITIES = _listed("Lisbon Oslo Dublin Cairo Lima Boston Sydney Prague Nairobi Osaka Toronto Vienna")
JOBS = _listed("baker nurse pilot teacher farmer plumber lawyer painter dentist tailor driver singer")
COLOURS = _listed("red green blue yellow purple brown pink black white orange silver gold")
FRUITS = _listed("apple banana cherry mango peach plum lemon melon grape pear apricot papaya")
THINGS = _listed("""
    anchor basket candle drum engine feather guitar hammer island jacket kettle ladder mirror needle oven
    pencil quilt river saddle table umbrella violin window zebra
""")
