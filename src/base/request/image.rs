//! Images that a run returns to the client.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use imagesize::ImageSize;
use serde::{Deserialize, Serialize};

use crate::base::limits::{IMAGE_BYTES_IN_A_RUN, IMAGE_SIDE_PIXELS, IMAGES_IN_A_RUN};
use crate::base::problem::{During, Problem, Result};
use crate::base::text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Image {
    /// The image's format, as it appears in the media type `image/<format>`.
    #[serde(skip)]
    pub format: &'static str,
    pub bytes: Vec<u8>,
}

impl Image {
    /// Decodes an image for a run's reply. It refuses one that a client or a model's API would
    /// reject, because they would reject the whole reply with it.
    pub fn admit(base64: &str, earlier: &[Image]) -> Result<Self> {
        let size = base64.trim_end_matches('=').len() * 3 / 4;
        let total = size + earlier.iter().map(|image| image.bytes.len()).sum::<usize>();
        if earlier.len() >= IMAGES_IN_A_RUN || total > IMAGE_BYTES_IN_A_RUN {
            let size = text::byte_size(IMAGE_BYTES_IN_A_RUN as u64);
            let cause =
                format!("over the display limit of {IMAGES_IN_A_RUN} images or {size} in one run");
            return Err(Problem::new(cause).hint("scale the image down, or show it in another run"));
        }
        let image = Self::decode(base64)?;
        let size = imagesize::blob_size(&image.bytes).ok().filter(|it| it.width.min(it.height) > 0);
        let ImageSize { width, height } = size.ok_or_else(|| {
            Problem::new("the image is damaged: its header gives no size")
                .hint("close the file before showing it")
        })?;
        if width.max(height) > IMAGE_SIDE_PIXELS {
            let cause = format!(
                "the image is {width} by {height} pixels, over the display limit of \
                 {IMAGE_SIDE_PIXELS} on a side"
            );
            return Err(Problem::new(cause).hint(
                "scale it down, as with Pillow's `image.thumbnail((2000, 2000))` or a smaller \
                 `figsize` or `dpi`, or show it in parts; `deliver` takes it as it is",
            ));
        }
        Ok(image)
    }

    /// Decodes an image and detects its format from its bytes, because clients reject a whole reply
    /// over one mislabelled image.
    fn decode(base64: &str) -> Result<Self> {
        let bytes = BASE64_STANDARD.decode(base64).during("the image is not base64")?;
        let format = match bytes[..] {
            [0x89, b'P', b'N', b'G', ..] => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => return Err(Problem::new("only PNG, JPEG, GIF and WebP images can be displayed")),
        };
        Ok(Self { format, bytes })
    }

    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }
}

impl TryFrom<String> for Image {
    type Error = Problem;

    fn try_from(base64: String) -> Result<Self> {
        Self::decode(&base64)
    }
}

impl From<Image> for String {
    fn from(image: Image) -> Self {
        image.base64()
    }
}
