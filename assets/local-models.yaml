# The models that `provider: local` can download from Hugging Face, largest first. All are Apache-2.0.
# `memory` is what the machine should have, and `size` is the download's. Both are in GB.
- { name: qwen3-coder-30b, repository: unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF, file: Qwen3-Coder-30B-A3B-Instruct-Q4_K_M.gguf, size: 19, memory: 30, context: 32768 }
- { name: qwen3-8b, repository: unsloth/Qwen3-8B-GGUF, file: Qwen3-8B-Q4_K_M.gguf, size: 5, memory: 15, context: 32768 }
- { name: qwen3-4b, repository: unsloth/Qwen3-4B-Instruct-2507-GGUF, file: Qwen3-4B-Instruct-2507-Q4_K_M.gguf, size: 2.5, memory: 7, context: 16384 }
- { name: qwen3-1.7b, repository: unsloth/Qwen3-1.7B-GGUF, file: Qwen3-1.7B-Q4_K_M.gguf, size: 1.1, memory: 0, context: 8192 }
