"""The shortest program that translates one sentence with a peer. Its arguments: PEER MODEL THREADS TEXT."""

import os
import sys


def with_transformers(name: str, threads: int, text: str) -> str:
    import torch
    import transformers

    torch.set_num_threads(threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=True)
    model = transformers.T5ForConditionalGeneration.from_pretrained(name, local_files_only=True)
    ids = model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=256)
    return tokenizer.decode(ids[0], skip_special_tokens=True, clean_up_tokenization_spaces=False)


def with_ctranslate2(folder: str, threads: int, text: str) -> str:
    sys.modules.update(dict.fromkeys(("torch", "transformers")))  # type: ignore[arg-type]
    import ctranslate2
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(os.path.join(folder, "spiece.model"))
    translator = ctranslate2.Translator(folder, intra_threads=threads)
    tokens = [*pieces.encode(text, out_type=str), "</s>"]
    return pieces.decode(translator.translate_batch([tokens], beam_size=1)[0].hypotheses[0])


if __name__ == "__main__":
    peer, model, threads, text = sys.argv[1:]
    print(globals()[f"with_{peer}"](model, int(threads), text))
