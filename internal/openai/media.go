package openai

import (
	"fmt"
	"strings"
)

// RefuseMedia gives the error for a part whose type, in any of the APIs, stands for an image, audio or video. For any other it gives nil.
func RefuseMedia(kind string) error {
	for _, medium := range [][2]string{{"image", "an image"}, {"audio", "audio"}, {"video", "a video"}} {
		if strings.Contains(kind, medium[0]) {
			return fmt.Errorf("a part of type %.40q is %s, and the model runs as text only: remove the part", kind, medium[1])
		}
	}
	return nil
}
