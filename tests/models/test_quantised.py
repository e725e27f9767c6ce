"""Full-size quantised files, beside ONNX Runtime."""

import huggingface_hub
import numpy as np
import onnx
import pytest
import transformers
from onnx_models import session_of
from pretrained import SENTENCES

import tilewright as tw
from tilewright.reports.agreement import agreement


@pytest.mark.parametrize(("precision", "usual"), [("model", 0.999), ("f16", 0.97)])
def test_the_quantised_minilm_matches_onnx_runtime(precision, usual):
    """The last bit of an activation can move its code, which this model amplifies. So the median counts."""
    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
        tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    except OSError as error:
        pytest.skip(str(error))
    samples = [
        dict(tokenizer([sentence], padding="max_length", max_length=32, truncation=True, return_tensors="np"))
        for sentences in SENTENCES.values()
        for sentence in sentences
    ]
    program, session = tw.compile(path, samples[0], precision), session_of(onnx.load(path))
    cosines = [agreement(program(**tokens), session.run(None, tokens)[0]).cosine for tokens in samples]
    print(f"{program.cycles:,} simulated cycles; cosines {np.round(sorted(cosines), 6)}")
    assert np.median(cosines) >= usual
    assert min(cosines) >= 0.9
