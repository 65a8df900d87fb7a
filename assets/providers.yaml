# The model providers that `model.provider` and `--provider` can name.
# One without a `base_url` takes its address from `model.base_url`.
- id: openrouter
  name: OpenRouter
  about: hundreds of hosted models behind one key
  base_url: https://openrouter.ai/api/v1
  key_env: OPENROUTER_API_KEY
  key_page: https://openrouter.ai/keys
- id: custom
  name: Local or custom server
  about: Ollama, llama.cpp, LM Studio, vLLM and the like
  key_env: CUSTOM_API_KEY
