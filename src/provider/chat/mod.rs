//! The Chat Completions wire.

mod request;
mod stream;
#[cfg(test)]
mod tests;

pub use request::request;
pub use stream::Accumulator;
