//! The Chat Completions wire.

mod request;
mod stream;
#[cfg(test)]
mod tests;

pub use request::encode;
pub use stream::Stream;

const REASONING_CONTENT: &str = "reasoning_content";
const REASONING_DETAILS: &str = "reasoning_details";
