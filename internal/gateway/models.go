package gateway

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/options"
)

// models lists a group's names, loaded or not, and then its adapters', or describes the one that id names.
func (g *Gateway) models(w http.ResponseWriter, r *http.Request, apps *group, id string) error {
	if err := needMethod(w, r, http.MethodGet); err != nil {
		return err
	}
	contexts := map[string]int{}
	for _, status := range g.config.Fleet.Status().Apps {
		contexts[status.Name] = status.MaxModelLen
	}
	card := func(name string) openai.Model {
		serving, context := apps.byName[name], 0
		// A client must keep within the shortest context of the apps that share the name.
		for _, app := range serving {
			if n := contexts[app.Name]; n > 0 {
				context = min(cmp.Or(context, n), n)
			}
		}
		return openai.NewModel(name, serving[0].Model, context, g.created)
	}
	adapterCard := func(app *target, module options.LoRAModule) openai.Model {
		card := openai.NewModel(module.Name, module.Path, contexts[app.Name], g.created)
		if card.Parent = &app.Names[0]; slices.Contains(app.Names, module.Parent) {
			card.Parent = &module.Parent
		}
		return card
	}
	if id != "" {
		switch serving, isAdapter, err := g.findModel(apps, id); {
		case err != nil:
			return err
		case isAdapter:
			module, _ := g.config.Fleet.FindAdapter(serving[0].Name, id)
			openai.WriteJSON(w, http.StatusOK, adapterCard(serving[0], module))
		default:
			openai.WriteJSON(w, http.StatusOK, card(id))
		}
		return nil
	}
	var cards []openai.Model
	for _, name := range apps.names {
		cards = append(cards, card(name))
	}
	listed := map[string]bool{}
	for _, app := range apps.apps {
		for _, module := range g.config.Fleet.Adapters(app.Name) {
			if !listed[module.Name] && apps.byName[module.Name] == nil {
				cards, listed[module.Name] = append(cards, adapterCard(app, module)), true
			}
		}
	}
	openai.WriteJSON(w, http.StatusOK, openai.NewModelList(cards...))
	return nil
}
