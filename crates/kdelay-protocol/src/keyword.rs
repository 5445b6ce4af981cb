//! Enums whose variants are words in a header or a setting.

/// Declares an enum with the word for each variant, and gives it `as_str` and `FromStr`.
macro_rules! keyword_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)*
    }) => {
        $(#[$meta])*
        $vis enum $name { $($(#[$variant_meta])* $variant),* }

        impl $name {
            /// The word for it in headers, settings and metrics.
            $vis const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word),* }
            }
        }

        impl std::str::FromStr for $name {
            type Err = crate::ParseError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                crate::text::keyword(text, &[$(Self::$variant),*], Self::as_str)
            }
        }
    };
}
pub(crate) use keyword_enum;
