"""A model server that knows nothing of Feedline. docs/serving.md says how to start it quickly.

feedline run -- python examples/serve.py distilbert/distilgpt2
curl --data 'Once upon a time' localhost:8000
"""

import argparse
import http.server

import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="its name on the Hub")
    parser.add_argument("--revision", default="main", help="a branch, a tag or a commit")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, revision=arguments.revision)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, revision=arguments.revision)

    class Completion(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            prompt = self.rfile.read(int(self.headers["Content-Length"])).decode()
            tokens = model.generate(
                **tokenizer(prompt, return_tensors="pt"), max_new_tokens=8, do_sample=False
            )
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{tokenizer.decode(tokens[0])}\n".encode())

    http.server.HTTPServer((arguments.host, arguments.port), Completion).serve_forever()


if __name__ == "__main__":
    main()
