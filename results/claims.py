"""What each paper claims, as one number each."""

from collections.abc import Iterator

from results.samples import Sample, Study, least
from results.verdicts import LAPTOP, OTHER_PHOTOS, Claim, Test, about, gap, no_worse, ratio

TABLE_II = {
    "Centralised SNN": 95.86,
    "FedCNN IID": 92.89,
    "FedSNN IID": 92.93,
    "FedSNN-NRFE IID": 94.95,
    "FedCNN non-IID": 87.75,
    "FedSNN non-IID": 91.62,
    "FedSNN-NRFE non-IID": 94.88,
}


def signs() -> Iterator[Claim]:
    s = Study("signs-methods")
    for method, accuracy in TABLE_II.items():
        yield Claim(f"Table II: {method}", about(accuracy), s(method), s)
    for split in ("IID", "non-IID"):
        for rival in ("FedCNN", "FedSNN"):
            a, b = f"FedSNN-NRFE {split}", f"{rival} {split}"
            lead = gap(round(TABLE_II[a] - TABLE_II[b], 2))
            yield Claim(f"FedSNN-NRFE's lead over {b}", lead, s(a) - s(b), s)

    s = Study("signs-alpha")
    lead = s("model.alpha=0.3") - s("model.alpha=1.0")
    yield Claim("Fig. 7: α = 0.3's lead over α = 1", gap(), lead, s)

    s = Study("signs-steps-leak")
    lead = lead_of("model.steps=10, model.leak=0.9", s)
    yield Claim("Figs. 7, 8: T = 10, λ = 0.9's lead over the best other", no_worse(), lead, s)

    s = Study("signs-participation")
    half, one = (s(f"FedSNN-NRFE, strategy.fraction={share}") for share in (0.5, 0.05))
    yield Claim("Fig. 9a: the gain from 10 clients a round over 1", gap(), half - one, s)
    lead = half - s("FedCNN, strategy.fraction=0.5")
    yield Claim("Fig. 9a: the lead over FedCNN with 10", gap(), lead, s)

    s = Study("signs-samples")
    cnn, snn = (
        s(f"{method}, partition.max_samples=200") - s(f"{method}, partition.max_samples=100")
        for method in ("FedCNN", "FedSNN-NRFE")
    )
    yield Claim("Fig. 9b: FedCNN's extra loss, from 200 images to 100", gap(10), cnn - snn, s)

    s = Study("signs-noise")
    snn, cnn = (
        [s(f"{method}, data.train_noise={share}") for share in (0.1, 0.2, 0.4)]
        for method in ("FedSNN-NRFE", "FedCNN")
    )
    yield Claim("Fig. 9c: accuracy with noise of 0.1", about(91), snn[0], s)
    yield Claim("Fig. 9c: the loss from 0.2 to 0.4", gap(35), snn[1] - snn[2], s)
    lead = least(*(a - b for a, b in zip(snn, cnn, strict=True)))
    yield Claim("Fig. 9c: the least lead over FedCNN", gap(), lead, s)

    s = Study("signs-dirichlet")
    change = s("partition.alpha=0.1") - s("partition.alpha=1.0")
    yield Claim("Fig. 10: the change from μ = 1 to 0.1 is small", no_worse(-2), change, s)

    s = Study("signs-energy")
    saving = s(s.name, "energy_uj/cnn_int") / s(s.name, "energy_uj/snn_int")
    yield Claim("Table IV: the CNN's energy over the SNN's", ratio(7.772), saving, s)


def byzantine() -> Iterator[Claim]:
    s = Study("byzantine-cpu-attacks")

    def claim(text: str, test: Test, ours: Sample) -> Claim:
        return Claim(text, test, ours, s, LAPTOP)

    def of(model: str, attack: str, strategy: str = "fedavg", metric: str = "accuracy") -> Sample:
        return s(f"{model}, {attack}, {strategy}", metric)

    def lost(model: str, attack: str, strategy: str = "fedavg") -> Sample:
        return of(model, "no attack", strategy) - of(model, attack, strategy)

    for model in ("SNN", "ANN"):
        yield claim(f"The {model}'s clean accuracy", about(77), of(model, "no attack"))
    change = of("SNN", "alie") - of("SNN", "no attack")
    yield claim("Fig. 3: the change under ALIE is small", no_worse(-3), change)
    for attack, name in (("noise", "Noise"), ("ipm", "IPM")):
        extra = lost("ANN", attack) - lost("SNN", attack)
        yield claim(f"Fig. 3: the ANN's extra loss under {name}", gap(), extra)
    yield claim("Fig. 3: the SNN's loss under MinMax", gap(50), lost("SNN", "minmax"))
    extra = lost("SNN", "minmax") - lost("ANN", "minmax")
    yield claim("Fig. 3: the SNN's extra loss under MinMax", gap(10), extra)

    saving = of("ANN", "no attack", metric="mb_up") / of("SNN", "no attack", "topk", "mb_up")
    yield claim("Fig. 5a: the ANN's upload over the SNN's with Top-0.1", ratio(33), saving)
    ann, snn = (of(model, "no attack", "topk", "retention_spread") for model in ("ANN", "SNN"))
    yield claim("Fig. 5b: the ANN's extra spread of retention over layers", gap(), ann - snn)

    for model, points in (("SNN", 40), ("ANN", 7)):
        gain = of(model, "minmax", "topk") - of(model, "minmax")
        yield claim(f"Fig. 6b: the {model}'s gain from Top-0.1 under MinMax", gap(points), gain)
    for attack, name in (("noise", "Noise"), ("minmax", "MinMax")):
        extra = lost("ANN", attack, "topk") - lost("SNN", attack, "topk")
        yield claim(f"Fig. 7: the ANN's extra loss under {name}, with Top-0.1", gap(), extra)

    s = Study("byzantine-cpu-kappa")
    for better, worse in ((0.1, 0.2), (0.06, 0.1), (0.06, 0.05)):
        lead = s(f"topk, strategy.kappa={better}") - s(f"topk, strategy.kappa={worse}")
        yield claim(f"Fig. 6a: κ = {better}'s lead over {worse} under MinMax", gap(), lead)


def xsfl() -> Iterator[Claim]:
    s, rivals = Study("xsfl-schemes"), ("FedAvg", "STC", "FTTQ", "FedPAQ")
    for metric in ("accuracy", "precision", "recall", "specificity", "f1"):
        lead = least(*(s("XSFL", metric) - s(rival, metric) for rival in rivals))
        text = f"Fig. 3: XSFL's lead over the best other in {metric.replace('f1', 'F1')}"
        yield Claim(text, gap(), lead, s, OTHER_PHOTOS)
    for text, metric in (
        ("Fig. 4: its saving over the best other in a device's mean delay, s", "device_delay"),
        ("Fig. 5: its saving over the best other in the objective", "modelled_objective"),
    ):
        saving = least(*(s(rival, metric) - s("XSFL", metric) for rival in rivals))
        yield Claim(text, gap(form="+.3f"), saving, s, OTHER_PHOTOS)


def lead_of(setting: str, study: Study) -> Sample:
    return least(*(study(setting) - study(other) for other in study.settings if other != setting))
